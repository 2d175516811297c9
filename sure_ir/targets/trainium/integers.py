"""Keeps integers exact on engines that compute in f32.

An integer that provably stays within 2^24 becomes an f32, and so does a choice among f32s. Any other
stays an i32, which only DMA, copies and GpSimd touch.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from sure_ir.analysis.intervals import Ranges, hull, interval
from sure_ir.dialects import expressions as ex
from sure_ir.targets.trainium.builder import INTEGER_MAX
from sure_ir.targets.trainium.nodes import UnmappableError, call, real
from sure_ir.targets.trainium.parts import Part

_EXACT_IN_F32 = range(-(2**24), 2**24 + 1)
_BOOLEAN = {"and": "min", "or": "max", "xor": "ne"}
_ON_GPSIMD = ("add", "sub", "mul", "min", "max", "neg", "abs", "select", *ex.COMPARISONS)
_ROUNDS = 3
"""Bounds that still grow after so many rounds of a recurrence are given up."""


class _Typed(NamedTuple):
    node: ex.Expr
    values: range | None = None
    """What an integer may be."""


def with_exact_integers(parts: Sequence[Part], inputs: frozenset[str]) -> list[Part]:
    """`inputs` are the buffers whose contents come from outside."""
    bounds: dict[str, range] = {}
    for turn in range(_ROUNDS + len(parts) + 1):
        before, typed = dict(bounds), []
        for part in parts:
            with part.refusing():
                body, values = _Retyping(part.ranges, bounds, inputs, {}).visit(part.body)
            typed.append(replace(part, body=body))
            if values is not None:
                values = hull([values, bounds.get(part.target, values)])
                has_grown = turn >= _ROUNDS and values != bounds[part.target]
                bounds[part.target] = _every(part.body.type) if has_grown else values
        if bounds == before:
            break
    return typed


def _every(element: str) -> range:
    least, greatest = ex.integer_range(element)
    return range(least, greatest + 1)


def _within(values: range, limits: range) -> bool:
    return limits.start <= values.start and values.stop <= limits.stop


def _as(node: ex.Expr, element: str) -> ex.Expr:
    if node.type == element:
        return node
    if isinstance(node, ex.Const):
        return ex.constant(min(node.value, INTEGER_MAX), element)
    if isinstance(node, ex.Read | ex.IndexValue):
        return replace(node, type=element)
    return ex.Apply("convert", (node,), type=element)


class _Retyping:
    def __init__(
        self, ranges: Ranges, bounds: Mapping[str, range], inputs: frozenset[str], done: dict[ex.Expr, _Typed]
    ) -> None:
        self._ranges, self._bounds, self._inputs, self._done = ranges, bounds, inputs, done

    def visit(self, node: ex.Expr) -> _Typed:
        if node not in self._done:
            self._done[node] = self._retyped(node)
        return self._done[node]

    def _retyped(self, node: ex.Expr) -> _Typed:
        if isinstance(node, ex.Lookup):
            # Nothing is left of a read from a tensor whose fill covers all that it can reach.
            tensor = next((f" of '{read.source}'" for read in ex.reads(node.body)), "")
            reason = f"a subscript{tensor} comes from data"
            raise UnmappableError(reason, "look the values up before the kernel, and pass them as an input")
        if isinstance(node, ex.Reduce):
            return self._reduction(node)
        children = [self.visit(child) for child in node.children]
        op = node.op if isinstance(node, ex.Apply) else None
        if op == "convert":
            return _converted(children[0], node.type)
        if op in ex.COMPARISONS and any(child.node.type == "i32" for child in children):
            operands = tuple(_as(child.node, "i32") for child in children)
            return _Typed(_as(ex.Apply(str(op), operands, type="i32"), "f32"), range(2))
        if ex.is_float(node.type) or op in ex.COMPARISONS:
            rebuilt = node.with_children(tuple(child.node for child in children))
            return _Typed(rebuilt, range(2) if op in ex.COMPARISONS else None)
        if op in _BOOLEAN and node.type == "i1":
            return _Typed(call(_BOOLEAN[op], *(child.node for child in children)), range(2))
        if op and op not in _ON_GPSIMD:
            raise UnmappableError(f"there is no exact mapping of the integer operation '{op}'")
        tests, operands_ = (children[:1], children[1:]) if op == "select" else ([], children)
        values = self._values(node, [child.values or range(2) for child in operands_])
        element = _element(values, node.type, [child.node for child in operands_])
        if _is_exact_choice(node, [child.node for child in operands_]):
            element = "f32"
        elif not all(_within(child.values or range(2), _EXACT_IN_F32) for child in operands_):
            element = "i32"
        if not children:
            return _Typed(_as(replace(node, type="i32"), element), values)
        inner = (*(test.node for test in tests), *(_as(child.node, element) for child in operands_))
        rebuilt = ex.Apply(op, inner, type=element) if op else node.with_children(inner)
        return _Typed(rebuilt, values)

    def _values(self, node: ex.Expr, operands: Sequence[range]) -> range:
        ends = [(values.start, values.stop - 1) for values in operands]
        match node:
            case ex.Const():
                reached = [int(node.value)]
            case ex.IndexValue():
                values = interval(node.index, self._ranges)
                reached = [values.start, values.stop - 1]
            case ex.Read() if node.source in self._inputs:
                return _every(node.type)
            case ex.Read():
                return self._bounds.get(node.source, range(1))
            case ex.Apply(op="neg"):
                reached = [-end for end in ends[0]]
            case ex.Apply(op="abs"):
                reached = [0, *map(abs, ends[0])]
            case ex.Apply(op="add" | "sub" | "mul" | "min" | "max" as op):
                each = ({"add": a + b, "sub": a - b, "mul": a * b, "min": min(a, b), "max": max(a, b)}
                        for a, b in product(*ends))  # fmt: skip
                reached = [results[op] for results in each]
            case _:
                return hull(operands)
        values = range(min(reached), max(reached) + 1)
        return values if _within(values, _every(node.type)) else _every(node.type)

    def _reduction(self, node: ex.Reduce) -> _Typed:
        first = max(interval(start, self._ranges).start for start in node.starts)
        end = min(interval(stop, self._ranges).stop - 1 for stop in node.stops)
        ranges, seed = {**self._ranges, node.axis: range(first, max(end, first + 1))}, self.visit(node.seed)

        def step_from(values: range | None, element: str) -> _Typed:
            outer: dict[ex.Expr, _Typed] = {
                k: v for k, v in self._done.items() if isinstance(k, ex.Accumulator)
            }
            outer[node.accumulator] = _Typed(ex.Accumulator(node.axis, type=element), values)
            return _Retyping(ranges, self._bounds, self._inputs, outer).visit(node.step)

        if (values := seed.values) is None:
            return _Typed(node.with_children((seed.node, step_from(None, node.type).node)))
        if _only_adds(node.step, node.accumulator):
            added, trips = step_from(range(1), "i32").values or range(1), len(ranges[node.axis])
            values = range(
                values.start + trips * min(added.start, 0), values.stop + trips * max(added.stop - 1, 0)
            )
        else:
            values = hull([values, step_from(values, "i32").values or values])
            if not _within(step_from(values, "i32").values or values, values):
                values = _every(node.type)
        values = values if _within(values, _every(node.type)) else _every(node.type)
        element = _element(values, node.type, [seed.node])
        if not _only_adds(node.step, node.accumulator):
            element = seed.node.type
        # The last step of a sum is within `values` too, so a step need not be tried from all of them.
        before = range(1) if element == "f32" and _only_adds(node.step, node.accumulator) else values
        if (step := step_from(before, element).node).type == "i32" and element == "f32":
            element, step = "i32", step_from(values, "i32").node
        return _Typed(
            replace(node, seed=_as(seed.node, element), step=_as(step, element), type=element), values
        )


def _is_exact_choice(node: ex.Expr, operands: Sequence[ex.Expr]) -> bool:
    """Whether f32 holds `node` however large it is: a constant of few bits, or one of its f32 operands.

    The greatest i32, from which a minimum starts, is held as 2^31. Conversions saturate, and so restore it.
    """
    if isinstance(node, ex.Const):
        return real(node.value).value == node.value or node.value == INTEGER_MAX
    chooses = isinstance(node, ex.If) or (isinstance(node, ex.Apply) and node.op in ("min", "max", "select"))
    return chooses and all(operand.type == "f32" for operand in operands)


def _only_adds(step: ex.Expr, so_far: ex.Accumulator) -> bool:
    """Whether `step` is `so_far` plus something that does not depend on it."""
    carriers = [child for child in step.children if so_far.free_name in child.names]
    match step:
        case ex.If():
            return all(_only_adds(branch, so_far) for branch in step.children)
        case ex.Reduce():
            inner_adds = carriers == [step.seed] and _only_adds(step.step, step.accumulator)
            return inner_adds and _only_adds(step.seed, so_far)
        case ex.Apply(op="add" | "sub" as op, operands=(left, _)):
            return (
                len(carriers) == 1 and (op == "add" or carriers == [left]) and _only_adds(carriers[0], so_far)
            )
    return step == so_far


def _element(values: range, declared: str, operands: Sequence[ex.Expr]) -> str:
    if declared == "i64" and not _within(values, _every("i32")):
        raise UnmappableError("an i64 in it may not fit in 32 bits, and Trainium has none wider", "use i32")
    is_small = _within(values, _EXACT_IN_F32) and all(operand.type != "i32" for operand in operands)
    return "f32" if is_small else "i32"


def _converted(operand: _Typed, element: str) -> _Typed:
    node, values = operand
    if ex.is_float(element):
        return _Typed(ex.Apply("convert", (node if values is None else _as(node, "f32"),), type=element))
    limits = _every(element)
    if values is None:
        whole = call("select", ex.apply("eq", node, node), call("trunc", node), real(0))
        if _element(limits, element, []) == "i32":
            return _Typed(_as(whole, "i32"), limits)
        return _Typed(call("min", call("max", whole, real(limits.start)), real(limits[-1])), limits)
    if _within(values, limits):
        return operand
    if node.type == "i32" or not _within(values, _EXACT_IN_F32):
        reason = f"an integer that may pass 2^24 wraps around to {element}"
        raise UnmappableError(reason, "clamp it with min and max, or store it as i32")
    turns = call("floor", call("mul", node, real(1 / len(limits))))
    rest = call("sub", node, call("mul", turns, real(len(limits))))
    excess = call("mul", call("gt", rest, real(limits[-1])), real(len(limits)))
    return _Typed(call("sub", rest, excess), limits)
