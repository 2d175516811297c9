"""Which values of a program of floats are whole numbers by construction, and how large they can be."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sure_ir import limits
from sure_ir.analysis.graphs import components
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import System
from sure_ir.lang.values import Literal

ARITHMETIC = ("add", "sub", "mul", "sum", "prod")
_CHOICES = ("min", "max", "abs", "neg", "select")
EXACT_UP_TO = {"f32": 2**24, "f64": 2**53, "i32": 2**31 - 1, "i64": 2**63}
_LONGEST_CHAIN = 2**31


@dataclass(frozen=True)
class Whole:
    """What is known of a value that is a whole number by construction, or infinite."""

    bound: float = 0
    """On its magnitude."""
    varies: bool = False
    """Whether an index or an integer input takes part, and not only constants."""
    has_float: bool = False
    """Whether a constant such as `inf` or `1e9` takes part."""
    has_i64: bool = False
    """Whether an i64 input takes part, so that the user has asked for arithmetic that wraps."""

    def __or__(self, other: Whole) -> Whole:
        return Whole(
            max(self.bound, other.bound),
            self.varies or other.varies,
            self.has_float or other.has_float,
            self.has_i64 or other.has_i64,
        )

    @property
    def holder(self) -> str:
        """The narrowest type that holds it, or else the one that does most nearly."""
        if self.has_float or (self.bound > EXACT_UP_TO["i64"] and not self.has_i64):
            return "f64"
        return "i32" if self.bound <= EXACT_UP_TO["i32"] else "i64"


def _index_reach(system: System) -> int:
    """A generous guess at the farthest index: at least 2^31 - 1, so that sizes seldom decide a type."""
    sizes = {
        name: limits.MAGNITUDE if value is None else abs(value) for name, value in system.parameters.items()
    }
    domains = [system.domain_of(definition) for definition in system.definitions]
    domains += [
        n.range for n in ex.walk(*(d.body for d in system.definitions)) if isinstance(n, ex.Reduction)
    ]
    forms = [constraint.value for domain in domains for constraint in domain.constraints()]
    forms += [extent for tensor in system.declared.values() for extent in tensor.extents]
    reach = 0
    # The second round counts an index that is bounded by a multiple of another.
    for _ in range(2):
        reach = max((form.reach(dict.fromkeys(form.names, reach) | sizes) for form in forms), default=0)
    return max(reach, EXACT_UP_TO["i32"])


def exact_operands(node: ex.Expr) -> tuple[ex.Expr, ...]:
    """The operands from which a node's value is chosen or computed exactly, if it has any."""
    if isinstance(node, ex.Lookup):
        return node.children[1:]
    if isinstance(node, ex.Apply):
        return node.operands[node.op == "select" :] if node.op in ARITHMETIC + _CHOICES else ()
    return node.children


def operation_of(node: ex.Expr) -> str | None:
    return (
        node.op if isinstance(node, ex.Apply) else node.operator if isinstance(node, ex.Reduction) else None
    )


def _is_widened_integer(node: ex.Expr) -> bool:
    return isinstance(node, ex.Apply) and node.op == "convert" and not ex.is_float(node.operands[0].type)


class Wholes:
    """Which float values are whole. The others give None."""

    def __init__(
        self, system: System, bodies: Mapping[str, list[ex.Expr]], is_variable: Callable[[ex.Expr], bool]
    ) -> None:
        self._parameters, self._reach = system.parameters, _index_reach(system)
        self.is_variable = is_variable
        self.variables: dict[str, Whole | None] = {}
        self._known: dict[ex.Expr, Whole | None] = {}
        sources = {
            name: [node.source for node in ex.walk(*own) if isinstance(node, ex.Access) and is_variable(node)]
            for name, own in bodies.items()
        }
        for group in components(sources):
            self._solve(group, [body for name in group for body in bodies[name]])

    def _solve(self, group: list[str], bodies: list[ex.Expr]) -> None:
        """The bound is that of the longest chain, each step of which adds the most that one can."""

        def step(assumed: Whole | None) -> Whole | None:
            self.variables |= dict.fromkeys(group, assumed)
            self._known.clear()
            return self._join(bodies)

        first = found = step(Whole())
        growth: float = 0
        while (after := step(found)) and found and first and after.bound - found.bound > growth:
            growth = after.bound - found.bound
            found = replace(after, bound=first.bound + growth * _LONGEST_CHAIN)

    def _join(self, nodes: Sequence[ex.Expr]) -> Whole | None:
        parts = [part for node in nodes if (part := self.of(node))]
        return reduce(Whole.__or__, parts) if nodes and len(parts) == len(nodes) else None

    def of(self, node: ex.Expr) -> Whole | None:
        if node not in self._known:
            self._known[node] = self._find(node)
        return self._known[node]

    def _find(self, node: ex.Expr) -> Whole | None:
        if isinstance(node, ex.Const):
            if isinstance(node, Literal) or not ex.is_float(node.type):
                return Whole(abs(node.value))
            return Whole(has_float=True) if math.isinf(node.value) or node.value.is_integer() else None
        if isinstance(node, ex.IndexValue):
            reaches = {name: max(self._reach, abs(self._parameters.get(name) or 0)) for name in node.names}
            return Whole(node.index.reach(reaches), varies=not node.names <= self._parameters.keys())
        if isinstance(node, ex.Access) and self.is_variable(node):
            return self.variables[node.source]
        if not ex.is_float(node.type):
            return self._integer(node)
        if _is_widened_integer(node):
            return self.of(node.children[0])
        whole, op = self._join(exact_operands(node)), operation_of(node)
        if whole is None or op not in (*ARITHMETIC, "neg", "abs"):
            return whole
        # An i32 is counted without its least value, which only a copy or a choice leaves within an i32.
        bounds = [
            (bound := (self.of(arm) or whole).bound) + (bound == EXACT_UP_TO["i32"])
            for arm in exact_operands(node)
        ]
        bounds += [_LONGEST_CHAIN if op == "sum" else 2**128] if isinstance(node, ex.Reduction) else []
        return replace(whole, bound=min(sum(bounds) if op in ("add", "sub") else math.prod(bounds), 2**128))

    def _integer(self, node: ex.Expr) -> Whole:
        """An element of a tensor, or the result of a cast, of `div` or of `mod`."""
        if isinstance(node, ex.Apply) and node.op in ex.INTEGER_DIVISIONS:
            numerator, divisor = (self._integer(operand) for operand in node.operands)
            if node.op != "mod":
                return numerator | replace(divisor, bound=0)
            # A divisor that varies may be 0, which leaves the numerator.
            return numerator | divisor if divisor.varies else replace(divisor, varies=numerator.varies)
        least, greatest = ex.integer_range(node.type)
        if isinstance(node, ex.Apply) and node.op == "convert":
            inner = self.of(node.operands[0])
            if inner and not inner.has_float and inner.bound <= greatest:
                return inner
        if isinstance(node, ex.Const | ex.IndexValue):
            return self.of(node) or Whole()
        return Whole(max(greatest, -least - (node.type == "i32")), True, has_i64=node.type == "i64")
