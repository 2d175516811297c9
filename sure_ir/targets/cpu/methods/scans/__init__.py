"""Scans and filters: loops along one axis whose state stays in registers or in a small array."""
