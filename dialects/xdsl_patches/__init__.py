"""Overrides of xDSL, for MLIR that it cannot read or verify. Each has a test that says when it can go."""
