"""The subscripts of an einsum, checked against the shapes of its operands."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sure_ir.diagnostics import UsageError

Extent = int | str
"""A number, or the name of a symbolic size."""
Labels = tuple[str, ...]
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_FORM = "write letters, with commas between the operands, as in 'ik,kj->ij'; '...' may stand once in each"


@dataclass(frozen=True)
class Subscripts:
    """The axes that `...` stands for are labelled e0, e1 and so on, from the last one."""

    operands: tuple[tuple[str | None, ...], ...]
    """None is an axis of extent 1 that is broadcast."""
    result: Labels
    extents: dict[str, Extent]


def read_subscripts(text: object, shapes: Sequence[Sequence[Extent]]) -> Subscripts:
    if not isinstance(text, str):
        raise UsageError(f"the subscripts must be a str, not {type(text).__name__}", hint=_FORM)
    left, arrow, right = text.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(shapes):
        count = f"{len(terms)} operand{'s' * (len(terms) != 1)}"
        raise UsageError(f"the subscripts {text!r} are for {count}, but the call gives {len(shapes)}")
    operands = [
        _labels(term, n, len(shape)) for n, (term, shape) in enumerate(zip(terms, shapes, strict=True))
    ]
    extents = _extents(operands, shapes)
    spread = tuple(_spread(max(sum(len(label) > 1 for label in labels) for labels in operands)))
    counts = Counter(label for labels in operands for label in labels if label not in spread)
    result = (
        _result(right, spread, extents) if arrow else (*spread, *sorted(c for c in counts if counts[c] == 1))
    )
    kept = (
        tuple(
            label if extent == extents[label] else None for label, extent in zip(labels, shape, strict=True)
        )
        for labels, shape in zip(operands, shapes, strict=True)
    )
    return Subscripts(tuple(kept), result, extents)


def _split(term: str) -> tuple[str, bool, str]:
    if not (match := _TERM.fullmatch(term)):
        raise UsageError(f"cannot read the subscripts {term!r}", hint=_FORM)
    return match[1], bool(match[2]), match[3]


def _spread(count: int) -> list[str]:
    return [f"e{n}" for n in reversed(range(count))]


def _labels(term: str, position: int, rank: int) -> Labels:
    before, has_ellipsis, after = _split(term)
    missing = rank - len(before + after)
    if missing < 0 or (missing and not has_ellipsis):
        raise UsageError(
            f"operand {position} has {rank} dimension{'s' * (rank != 1)}, but its subscripts are {term!r}",
            hint="give one letter to each dimension, or let '...' stand for the rest",
        )
    return (*before, *_spread(missing), *after)


def _extents(operands: Sequence[Labels], shapes: Sequence[Sequence[Extent]]) -> dict[str, Extent]:
    extents: dict[str, Extent] = {}
    givers: dict[str, int] = {}
    for position, (labels, shape) in enumerate(zip(operands, shapes, strict=True)):
        own: dict[str, Extent] = {}
        for label, extent in zip(labels, shape, strict=True):
            what = f"'{label}'" if len(label) == 1 else "an axis of '...'"
            if own.setdefault(label, extent) != extent:
                raise UsageError(f"{what} has the extents {own[label]} and {extent} in operand {position}")
            if extents.get(label, 1) == 1:
                extents[label], givers[label] = extent, position
            elif extent not in (1, extents[label]):
                raise UsageError(
                    f"{what} has the extent {extents[label]} in operand {givers[label]}, "
                    f"but {extent} in operand {position}",
                    hint="they must be equal, or one of them 1",
                )
    return extents


def _result(term: str, spread: Labels, extents: dict[str, Extent]) -> Labels:
    before, has_ellipsis, after = _split(term)
    if spread and not has_ellipsis:
        raise UsageError(
            f"the result {term!r} lacks the '...' that the operands have", hint="add '...' to it"
        )
    for label, count in Counter(before + after).items():
        if label not in extents:
            raise UsageError(f"the result has the subscript '{label}', which no operand has")
        if count > 1:
            raise UsageError(f"the result has the subscript '{label}' more than once")
    return (*before, *spread, *after)
