"""Loop plans for lean systems: in which order the points run, and where their values are kept."""
