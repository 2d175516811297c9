"""The structure of recurrences, for every target: their time axes, independent rows, scans and wavefronts."""
