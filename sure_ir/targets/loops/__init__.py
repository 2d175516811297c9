"""Scalar `affine` and `scf` loops, and the builder that the CPU target extends."""
