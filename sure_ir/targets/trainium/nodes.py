"""The expressions that exist only on the way to tiles, and questions about expressions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.targets.trainium.guards import inequalities

IDENTITIES = {"add": 0.0, "mul": 1.0, "min": math.inf, "max": -math.inf}


class UnmappableError(Exception):
    """Why an expression has no mapping, as a clause, and a way out."""

    def __init__(self, reason: str, hint: str = "use the native back end for this equation") -> None:
        self.reason, self.hint = reason, hint


@dataclass(frozen=True, eq=False)
class Fold(ex.Expr):
    """`term` combined by `op` over a box of axes that start at 0, in any order."""

    op: str
    axes: tuple[tuple[str, int], ...]
    term: ex.Expr

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "names", self.term.names - self.extents.keys())

    @property
    def extents(self) -> dict[str, int]:
        return dict(self.axes)

    @property
    def volume(self) -> int:
        return math.prod(self.extents.values())

    @property
    def guards(self) -> list[Affine]:
        """Inequalities outside which a term changes nothing."""
        return (
            guarded_factors(self.term)[0] if self.op == "add" else guarded(self.term, IDENTITIES[self.op])[0]
        )

    @property
    def bare_term(self) -> ex.Expr:
        """The term, where the guards hold."""
        if self.op == "add":
            return combined("mul", guarded_factors(self.term)[1]) if self.guards else self.term
        return guarded(self.term, IDENTITIES[self.op])[1]

    def _key(self) -> Any:
        return self.op, self.axes

    @property
    def children(self) -> tuple[ex.Expr, ...]:
        return (self.term,)

    def with_children(self, children: tuple[ex.Expr, ...]) -> ex.Expr:
        return replace(self, term=children[0])


@dataclass(frozen=True, eq=False)
class Scan(ex.Expr):
    """(first ops[0] the value before) ops[1] second, where `initial` comes before them all."""

    ops: tuple[str, str]
    first: ex.Expr
    second: ex.Expr
    initial: ex.Expr
    steps: ex.Expr
    """How many steps came before, as an `IndexValue`, which substitution keeps up to date."""

    @property
    def position(self) -> Affine:
        assert isinstance(self.steps, ex.IndexValue)
        return self.steps.index

    @property
    def axis(self) -> str:
        (name,) = self.steps.names
        return name

    @property
    def is_backward(self) -> bool:
        return self.position.coefficient(self.axis) < 0

    def _key(self) -> Any:
        return self.ops

    @property
    def children(self) -> tuple[ex.Expr, ...]:
        return self.first, self.second, self.initial, self.steps

    def with_children(self, children: tuple[ex.Expr, ...]) -> ex.Expr:
        return Scan(self.ops, *children, type=self.type)


class Held(ex.Access):
    """A value that is on chip already. Its indices say what it varies with."""


def real(value: float) -> ex.Const:
    return ex.constant(value, "f32")


def call(op: str, *operands: ex.Expr) -> ex.Expr:
    return ex.Apply(op, operands, type="f32")


def operands_of(op: str, node: ex.Expr) -> tuple[ex.Expr, ...]:
    """The operands if `node` applies `op`, and otherwise none."""
    return node.operands if isinstance(node, ex.Apply) and node.op == op else ()


def flattened(op: str, node: ex.Expr) -> list[ex.Expr]:
    """The factors of a product or the terms of a sum. Squares stay whole, or nested ones would multiply."""
    operands = operands_of(op, node)
    if not operands or (operands[0] == operands[1] and operands_of(op, operands[0])):
        return [node]
    return [leaf for operand in operands for leaf in flattened(op, operand)]


def combined(op: str, operands: Iterable[ex.Expr]) -> ex.Expr:
    identity = real(IDENTITIES[op])
    return reduce(
        lambda left, right: call(op, left, right), [o for o in operands if o != identity] or [identity]
    )


def guarded(node: ex.Expr, rest: float = 0.0) -> tuple[list[Affine], ex.Expr]:
    """Inequalities outside which `node` is `rest`, and what it is inside them."""
    guards: list[Affine] = []
    while isinstance(node, ex.If) and len(node.condition.pieces) == 1 and node.otherwise == real(rest):
        guards += inequalities(node.condition.pieces[0])
        node = node.then
    return guards, node


def guarded_factors(node: ex.Expr) -> tuple[list[Affine], list[ex.Expr]]:
    """Inequalities outside which a product is 0, and its factors inside them."""
    guards, inner = guarded(node)
    parts = flattened("mul", inner)
    if len(parts) == 1:
        return guards, parts
    found = [guarded_factors(part) for part in parts]
    return guards + [guard for more, _ in found for guard in more], [
        f for _, factors in found for f in factors
    ]


def forms_in(*roots: ex.Expr) -> Iterator[Affine]:
    """Every affine form: subscripts, conditions, bounds and indices used as values."""
    for node in ex.walk(*roots):
        if isinstance(node, ex.Access):
            yield from node.indices
        elif isinstance(node, ex.IndexValue):
            yield node.index
        elif isinstance(node, ex.If | ex.Reduce):
            domain = node.condition if isinstance(node, ex.If) else node.range
            yield from (constraint.value for constraint in domain.constraints())


def divided(forms: Iterable[Affine]) -> frozenset[str]:
    """The indices inside a division. No stride describes those, so they are taken one value at a time."""
    return frozenset(name for form in forms for name in form.names if form.divides(name))


def slides(root: ex.Expr, axis: str, others: Iterable[str]) -> bool:
    """Whether `axis` shares a subscript with one of `others`, as the tap of a convolution does."""
    names = set(others)
    return any(
        axis in index.names and index.names & names for read in ex.reads(root) for index in read.indices
    )


def streams(root: ex.Expr, axis: str) -> bool:
    """Whether `axis` runs along the rows of some tensor that is read."""
    return any(axis in read.indices[-1].names for read in ex.reads(root) if read.indices)


def contains(root: ex.Expr, *kinds: type[ex.Expr]) -> bool:
    return any(isinstance(node, kinds) for node in ex.walk(root))


def is_arithmetic(root: ex.Expr) -> bool:
    """Whether its instructions are the same in any partitions, as masks and carries are not."""
    return not contains(root, ex.If, ex.IndexValue, ex.Reduce, Scan)


def operands(node: ex.Expr) -> tuple[ex.Expr, ...]:
    """The children whose values are needed."""
    return node.children[:-1] if isinstance(node, Scan) else node.children


def bound_by(node: ex.Expr) -> dict[str, range]:
    """The axes of a reduction. `with_folds` has made its bounds constant."""
    if isinstance(node, ex.Reduce):
        return {node.axis: range(node.starts[0].constant, node.stops[0].constant)}
    return {axis: range(extent) for axis, extent in node.axes} if isinstance(node, Fold) else {}


def renamed(fold: Fold, names: Sequence[str]) -> Fold:
    term = ex.substitute(
        fold.term, {old: Affine.of(new) for old, new in zip(fold.extents, names, strict=True)}
    )
    return replace(fold, axes=tuple(zip(names, fold.extents.values(), strict=True)), term=term)


def outermost_folds(root: ex.Expr) -> list[Fold]:
    found: dict[ex.Expr, list[Fold]] = {}
    for node in ex.walk(root):
        inner = (
            [] if isinstance(node, ex.Reduce) else [fold for child in node.children for fold in found[child]]
        )
        found[node] = [node] if isinstance(node, Fold) else list(dict.fromkeys(inner))
    return found[root]


def scan_axes(*roots: ex.Expr) -> frozenset[str]:
    """The free indices of `roots` along which a scan runs."""
    axes = frozenset(node.axis for node in ex.walk(*roots) if isinstance(node, Scan))
    return axes & frozenset().union(*(root.names for root in roots))


def shared_nodes(*roots: ex.Expr) -> frozenset[ex.Expr]:
    uses = Counter(child for node in ex.walk(*roots) for child in set(node.children))
    return frozenset(node for node, count in uses.items() if count > 1)


def replaced(root: ex.Expr, old: ex.Expr, new: ex.Expr) -> ex.Expr:
    return ex.rewrite(root, lambda node: new if node == old else node)
