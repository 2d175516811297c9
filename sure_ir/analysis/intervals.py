"""Interval arithmetic on affine forms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from sure_ir.dialects.affine import Affine

Ranges = Mapping[str, range]


def interval(form: Affine, ranges: Ranges) -> range:
    """Holds every value that `form` takes."""
    low = high = form.constant
    for atom, coefficient in form.terms:
        if isinstance(atom, str):
            ends = ranges[atom].start, ranges[atom].stop - 1
        elif atom.remainder:
            ends = 0, atom.divisor - 1
        else:
            values = interval(atom.numerator, ranges)
            ends = values.start // atom.divisor, (values.stop - 1) // atom.divisor
        low += min(end * coefficient for end in ends)
        high += max(end * coefficient for end in ends)
    return range(low, high + 1)


def hull(parts: Iterable[range]) -> range:
    starts, stops = zip(*((part.start, part.stop) for part in parts), strict=True)
    return range(min(starts), max(stops))
