"""The `.sure` language: text to systems, and back."""
