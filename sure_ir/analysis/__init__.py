"""The mathematics of systems, on isl sets. Nothing here touches IR."""
