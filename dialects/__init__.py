"""The `sure` and `tile` dialects, and the plain data that the `sure` ops spell out."""
