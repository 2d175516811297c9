"""Building loops, vector code and tile programs from a plan."""
