"""Random programs, and the checks that every road through the compiler treats them alike."""
