"""From a lean system over boxes to `linalg.generic` ops."""
