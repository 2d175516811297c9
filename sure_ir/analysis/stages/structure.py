"""Recognises what kind of work a definition or a recurrence is."""

from __future__ import annotations

from collections.abc import Sequence

from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System
from sure_ir.dialects.stage.model import Structure

COMBINERS = ("add", "mul", "min", "max")


def identity(op: str, element: str) -> float:
    """The operand with which `op` changes nothing. For a sum that is -0.0, since -0.0 + 0.0 is 0.0."""
    if ex.is_float(element):
        return {"add": -0.0, "mul": 1, "min": float("inf"), "max": float("-inf")}[op]
    half = 1 << 8 * ex.ELEMENT_BYTES[element] - 1
    return {"add": 0, "mul": 1, "min": half - 1, "max": -half}[op]


def reductions_in(body: ex.Expr) -> list[ex.Reduce]:
    """Inner ones first."""
    return [node for node in ex.walk(body) if isinstance(node, ex.Reduce)]


def independent_structure(definition: Definition) -> Structure:
    reductions = reductions_in(definition.body)
    if not reductions:
        return Structure("map")
    for node in reversed(reductions):
        if roles := contraction_roles(definition, node):
            return Structure("contraction", roles | _reduction_roles(node))
    return Structure("reduction", _reduction_roles(reductions[-1]))


def contraction_roles(definition: Definition, node: ex.Reduce) -> dict[str, tuple[str, ...]] | None:
    """The batch, row and column indices, if one operand is shared along the rows and one along the columns.

    The columns are those of the operand that varies with the last subscript of the result.
    """
    axes = {level.axis for level in reductions_in(node)}
    operands = [read.names for read in ex.reads(node.step) if not axes.isdisjoint(read.names)]
    users = {
        name: frozenset(n for n, names in enumerate(operands) if name in names) for name in definition.indices
    }
    stored = [name for form in definition.subscripts for name in definition.indices if name in form.names]
    for last in reversed(stored):
        if any(users[last] - others and others - users[last] for others in users.values()):
            columns = tuple(name for name, own in users.items() if own and own <= users[last])
            batch = tuple(name for name, own in users.items() if own > users[last])
            rows = tuple(name for name in users if name not in batch + columns)
            return ({"batch": batch} if batch else {}) | {"rows": rows, "columns": columns}
    return None


def combiner(node: ex.Reduce) -> str | None:
    """The one operation by which a reduction takes in its terms, through any that carry on its value."""
    if isinstance(inner := node.step, ex.Reduce):
        is_carried = inner.seed == node.accumulator and node.accumulator.free_name not in inner.step.names
        return combiner(inner) if is_carried else None
    split = node.split_step()
    return split and {"sub": "add"}.get(split[0], split[0])


def may_regroup(node: ex.Reduce, fast_math: bool) -> bool:
    """Minima, maxima and integer arithmetic give the same bits in any order."""
    op = combiner(node)
    return op is not None and (
        fast_math or not node.ordered or op in ("min", "max") or not ex.is_float(node.type)
    )


def _reduction_roles(node: ex.Reduce) -> dict[str, tuple[str, ...]]:
    return {
        "over": tuple(dict.fromkeys(level.axis for level in reversed(reductions_in(node)))),
        "combiner": (combiner(node) or "other",),
        "order": ("any" if may_regroup(node, fast_math=False) else "fixed",),
    }


def recurrence_structure(system: System) -> Structure:
    """By the taps that lie on cycles: one direction makes a scan, several a sweep."""
    cycle_of = {name: n for n, members in enumerate(components(variable_sources(system))) for name in members}
    moved: dict[str, None] = {}
    indices: dict[str, None] = {}
    is_uniform = True
    for definition in system.definitions:
        own = -1 if definition.is_output else cycle_of[definition.target]
        for node in reductions_in(definition.body):
            earlier = (tap for tap in ex.taps(node.step) if cycle_of[tap.source] == own)
            if node.trip_count is None and any(node.axis in tap.names for tap in earlier):
                return Structure("blocked")
        for tap in (tap for tap in ex.taps(definition.body) if cycle_of[tap.source] == own):
            directions = _directions(definition, tap)
            is_uniform &= directions is not None
            moved |= dict.fromkeys(directions or ())
            indices |= dict.fromkeys(definition.indices)
    if not is_uniform or not moved:
        return Structure("plan")
    along, free = (tuple(name for name in indices if (name in moved) == side) for side in (True, False))
    return Structure(
        "scan" if len(along) == 1 else "sweep", {"along": along} | ({"free": free} if free else {})
    )


def _directions(definition: Definition, tap: ex.Tap) -> Sequence[str] | None:
    """The indices along which a tap moves, if each subscript is its own index at some distance."""
    if len(tap.indices) != len(definition.indices):
        return None
    pairs = list(zip(definition.indices, tap.indices, strict=True))
    if any(
        form.coefficient(name) != 1 or len(form.names & {*definition.indices}) > 1 for name, form in pairs
    ):
        return None
    return [name for name, form in pairs if form.name != name]
