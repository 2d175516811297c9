"""Random programs, and the checks that every route through the compiler treats them alike."""
