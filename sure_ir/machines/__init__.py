"""Machines, as data. Dialects, cost models and the simulator all read the same records."""
