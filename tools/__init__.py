"""Command-line drivers and the xDSL plug-in."""
