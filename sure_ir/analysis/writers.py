"""Which point of which output face gives an element its final value."""

from __future__ import annotations

import islpy as isl

from sure_ir.analysis.sets import IN, OUT


def last_writers(writes: list[isl.Map]) -> list[isl.Set]:
    """Of the points that write one element, the lexicographically last; of two faces there, the later."""
    if not writes:
        return []
    rank = writes[0].dim(IN)
    tagged = [
        write.reverse().add_dims(OUT, 1).fix_val(OUT, rank, isl.Val(n)) for n, write in enumerate(writes)
    ]
    writers = tagged[0]
    for more in tagged[1:]:
        writers = writers.union(more)
    if writers.is_single_valued():
        return [write.domain() for write in writes]
    last = writers.lexmax()
    return [last.intersect(own).project_out(OUT, rank, 1).range() for own in tagged]
