"""The right side of an equation, as an immutable graph of values."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from sure_ir.diagnostics import Location
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name

_FLOAT_BYTES = {"f64": 8, "f32": 4, "bf16": 2, "f16": 2}
ELEMENT_BYTES = {**_FLOAT_BYTES, "i64": 8, "i32": 4, "i16": 2, "i8": 1, "u8": 1, "i1": 1}
HALVES = ("bf16", "f16")
COMPUTED = ("f64", "f32", "i64", "i32")
"""The types of variables and of arithmetic. The other elements are only stored."""
COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
REDUCTIONS = ("sum", "prod", "max", "min", "argmax", "argmin")
TRANSCENDENTALS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "cbrt", "pow", "fmod"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
INTEGER_DIVISIONS = ("quot", "rem", "floordiv", "mod")
"""The first two round toward zero, the others down. Dividing `a` by 0 gives 0, with the remainder `a`."""
SHIFTS = ("shl", "shr", "shru")
"""They take the count modulo the width. `shr` copies the sign, and `shru` shifts in zeros."""


def is_float(element: str) -> bool:
    return element in _FLOAT_BYTES


def integer_range(element: str) -> tuple[int, int]:
    """The least and the greatest value."""
    count = 2 ** int(element[1:])
    return (0, count - 1) if element in ("u8", "i1") else (-count // 2, count // 2 - 1)


def holds_integer(element: str, number: float) -> bool:
    least, greatest = integer_range(element)
    return least <= number <= greatest and number == int(number)


def computed_as(element: str) -> str:
    """The type of arithmetic on such elements."""
    return element if element in COMPUTED else "f32" if is_float(element) else "i32"


@dataclass(frozen=True, eq=False)
class Expr:
    """Equal when built alike. `names` holds the free indices, parameters and accumulators."""

    type: str = field(kw_only=True)
    names: frozenset[str] = field(init=False, repr=False)
    _hash: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", self._own_names().union(*(c.names for c in self.children)))
        object.__setattr__(self, "_hash", hash((type(self), self.type, self._key(), self.children)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A hash holds only in the process that made it."""
        self.__dict__.update(state)
        self.__post_init__()

    def _key(self) -> Any:
        raise NotImplementedError

    def _own_names(self) -> frozenset[str]:
        return frozenset()

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return self

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, type(self))
            and (self._hash, self.type, self._key()) == (other._hash, other.type, other._key())
            and self.children == other.children
        )


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: float

    def _key(self) -> Any:
        # By text, so that -0.0 is not 0.0 and NaN is itself.
        return repr(float(self.value)) if is_float(self.type) else int(self.value)


@dataclass(frozen=True, eq=False)
class IndexValue(Expr):
    """An expression of indices and parameters, used as a value."""

    index: Affine

    def _key(self) -> Any:
        return self.index

    def _own_names(self) -> frozenset[str]:
        return self.index.names


@dataclass(frozen=True, eq=False)
class Access(Expr):
    source: str
    indices: tuple[Affine, ...]
    location: Location | None = field(default=None, repr=False)

    def _key(self) -> Any:
        return self.source, self.indices

    def _own_names(self) -> frozenset[str]:
        return frozenset().union(*(index.names for index in self.indices))

    def substitute(self, values: Mapping[str, Affine]) -> Self:
        return replace(self, indices=tuple(index.substitute(values) for index in self.indices))


class Tap(Access):
    """The value of a variable at a point."""

    def __str__(self) -> str:
        return (
            f"{self.source}({','.join(str(i).replace(' + ', '+').replace(' - ', '-') for i in self.indices)})"
        )


class Read(Access):
    """An element of a tensor, in the tensor's own type."""

    def __str__(self) -> str:
        return self.source + "".join(f"[{index}]" for index in self.indices)


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """One arithmetic operation. Comparisons have type i1, which `select` takes first."""

    op: str
    operands: tuple[Expr, ...]

    def _key(self) -> Any:
        return self.op

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.operands

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Apply(self.op, children, type=self.type)


@dataclass(frozen=True, eq=False)
class If(Expr):
    """`then` at the points of `condition`, else `otherwise`. Only the chosen one is evaluated."""

    condition: Domain
    then: Expr
    otherwise: Expr

    def _key(self) -> Any:
        return self.condition

    def _own_names(self) -> frozenset[str]:
        return self.condition.names

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.then, self.otherwise

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return choose(self.condition, *children)


@dataclass(frozen=True, eq=False)
class Accumulator(Expr):
    """The value so far of the enclosing reduction over `axis`."""

    axis: str

    @property
    def free_name(self) -> str:
        return "@" + self.axis

    def _key(self) -> Any:
        return self.axis

    def _own_names(self) -> frozenset[str]:
        return frozenset([self.free_name])


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """Start from `seed`, then take `step` for each `axis` from max(starts) up to min(stops), excluded."""

    axis: str
    starts: tuple[Affine, ...]
    stops: tuple[Affine, ...]
    seed: Expr
    step: Expr
    ordered: bool = True
    """If false, the step is a sum or a product whose terms may be combined in any order and grouping."""

    def __post_init__(self) -> None:
        super().__post_init__()
        inside = self.step.names - {self.axis, self.accumulator.free_name}
        object.__setattr__(self, "names", inside | self.seed.names | self.bound_names)

    @property
    def accumulator(self) -> Accumulator:
        return Accumulator(self.axis, type=self.type)

    @property
    def bound_names(self) -> frozenset[str]:
        return frozenset().union(*(bound.names for bound in self.starts + self.stops))

    @property
    def range(self) -> Domain:
        axis = Affine.of(self.axis)
        sides = [axis - start for start in self.starts] + [stop - 1 - axis for stop in self.stops]
        return Domain.where(*map(Constraint, sides))

    @property
    def trip_count(self) -> int | None:
        """The number of steps, if it is the same everywhere."""
        lengths = [stop - start for stop in self.stops for start in self.starts]
        return max(0, min(n.constant for n in lengths)) if all(n.is_constant for n in lengths) else None

    @cached_property
    def is_innermost(self) -> bool:
        return not any(isinstance(part, Reduce) for part in walk(self.step))

    def split_step(self) -> tuple[str, Expr] | None:
        """The operation and the term, if the step is `accumulator op term`, or the same commuted."""
        step, accumulator = self.step, self.accumulator
        if not isinstance(step, Apply) or step.op not in ("add", "sub", "mul", "min", "max"):
            return None
        left, right = step.operands
        if right == accumulator and step.op != "sub":
            left, right = right, left
        return (step.op, right) if left == accumulator and accumulator.free_name not in right.names else None

    def renamed(self, axis: str) -> Reduce:
        step = substitute(
            self.step,
            {self.axis: Affine.of(axis)},
            {self.accumulator.free_name: Accumulator(axis, type=self.type)},
        )
        return replace(self, axis=axis, step=step)

    def step_at(self, position: Affine, so_far: Expr) -> Expr:
        return substitute(self.step, {self.axis: position}, {self.accumulator.free_name: so_far})

    def _key(self) -> Any:
        return self.axis, self.starts, self.stops, self.ordered

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.seed, self.step

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, seed=children[0], step=children[1])


@dataclass(frozen=True, eq=False)
class Reduction(Expr):
    """Short form only: one of `REDUCTIONS` of `term`, over the values of `axes` that lie in `range`."""

    operator: str
    axes: tuple[str, ...]
    range: Domain
    """One conjunction."""
    term: Expr
    location: Location | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "names", (self.term.names | self.range.names) - set(self.axes))

    def substituted(self, values: Mapping[str, Affine]) -> Reduction:
        """With other values for its free names, and new names for the axes that would capture one."""
        inner = {name: value for name, value in values.items() if name in self.names}
        taken = self.names.union(*(value.names for value in inner.values()))
        axes = tuple(fresh_name(a, (*taken, *self.axes)) if a in taken else a for a in self.axes)
        inner |= {old: Affine.of(new) for old, new in zip(self.axes, axes, strict=True) if old != new}
        return replace(self, axes=axes, range=self.range.substitute(inner), term=substitute(self.term, inner))

    def _key(self) -> Any:
        return self.operator, self.axes, self.range

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.term,)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return replace(self, term=children[0])


@dataclass(frozen=True, eq=False)
class Lookup(Expr):
    """`body`, with `axis` standing for the value of the integer `key`, if that lies in [0, extent).

    Otherwise `fill`, or without one an error from the call. To an analysis, the body may be evaluated
    anywhere in `range`.
    """

    axis: str
    key: Expr
    extent: Affine
    body: Expr
    fill: Expr | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        outside = (child.names for child in self.unconditional)
        object.__setattr__(self, "names", (self.body.names - {self.axis}).union(self.extent.names, *outside))

    @property
    def range(self) -> Domain:
        return Domain.box([Affine.of(self.axis)], [self.extent])

    @property
    def unconditional(self) -> tuple[Expr, ...]:
        """The children that are evaluated whatever the key."""
        return (self.key,) if self.fill is None else (self.key, self.fill)

    @property
    def reads(self) -> list[Read]:
        """Those that the key steers."""
        return [read for read in reads(self.body) if self.axis in read.names]

    @property
    def fill_number(self) -> float | None:
        """`fill` before it is converted, if it is a constant."""
        value = self.fill
        while isinstance(value, Apply) and value == convert(value.operands[0], value.type):
            value = value.operands[0]
        return value.value if isinstance(value, Const) else None

    @property
    def failure(self) -> str:
        sources = dict.fromkeys(f"'{read.source}'" for read in self.reads)
        return f"a subscript of {', '.join(sources) or 'an input'} that comes from data is out of range"

    def renamed(self, axis: str) -> Lookup:
        return replace(self, axis=axis, body=substitute(self.body, {self.axis: Affine.of(axis)}))

    def apart_from(self, taken: Sequence[str]) -> Lookup:
        """The same under an axis that is not among `taken`."""
        if self.axis not in taken:
            return self
        return self.renamed(fresh_name(self.axis, self.body.names.union(taken)))

    def _key(self) -> Any:
        return self.axis, self.extent

    @property
    def children(self) -> tuple[Expr, ...]:
        return *self.unconditional, self.body

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        key, *fill, body = children
        return replace(self, key=key, body=body, fill=fill[0] if fill else None)


def lookup(
    source: str,
    subscripts: Sequence[Affine | Expr],
    extents: Sequence[Affine],
    fill: float | None,
    element: str,
    location: Location | None = None,
) -> Expr:
    """An element of a tensor, some of whose subscripts may be values of type i32 or i64."""
    taken = set().union(*(part.names for part in (*subscripts, *extents)))
    forms = []
    for subscript in subscripts:
        taken.add(axis := fresh_name("key", taken))
        forms.append(subscript if isinstance(subscript, Affine) else Affine.of(axis))
    value: Expr = Read(source, tuple(forms), location, type=element)
    outside = None if fill is None else convert(constant(fill, computed_as(element)), element)
    for form, key, extent in reversed(list(zip(forms, subscripts, extents, strict=True))):
        if isinstance(key, Expr):
            value = Lookup(str(form), key, extent, value, outside, type=element)
    return value


def constant(value: float, element: str) -> Const:
    """`value` as the type holds it: rounded for f32, wrapped for an integer."""
    if not is_float(element):
        least, greatest = integer_range(element)
        return Const((int(value) - least) % (greatest - least + 1) + least, type=element)
    if element == "f32":
        if isinstance(value, int) and (excess := value.bit_length() - 52) > 0:
            # Rounding to odd on the way through f64 keeps the second rounding right.
            value = (value >> excess | bool(value % 2**excess)) << excess
        try:
            value = struct.unpack("f", struct.pack("f", value))[0]
        except OverflowError:
            value = math.copysign(math.inf, value)
    return Const(float(value), type=element)


def apply(op: str, *operands: Expr) -> Apply:
    return Apply(op, operands, type="i1" if op in COMPARISONS else operands[-1].type)


def convert(value: Expr, element: str) -> Expr:
    """Convert to `element`. The 16-bit floats go by way of f32.

    An integer wraps. A float goes toward zero and saturates, and NaN gives 0. As an i1, all but 0 is true.
    """
    if value.type == element:
        return value
    if value.type == "i1":
        one, zero = (constant(number, computed_as(element)) for number in (1, 0))
        return convert(apply("select", value, one, zero), element)
    if element == "i1":
        value = convert(value, computed_as(value.type))
        return apply("ne", value, constant(0, value.type))
    if isinstance(value, Apply) and value.op == "convert" and {value.type, element} == {"i8", "u8"}:
        (original,) = value.operands
        if not is_float(original.type):
            return convert(original, element)
    if "f32" not in (value.type, element) and {value.type, element}.intersection(HALVES):
        value = convert(value, "f32")
    return Apply("convert", (value,), type=element)


def choose(condition: Domain, then: Expr, otherwise: Expr) -> Expr:
    if condition.is_universe or then == otherwise:
        return then
    return If(condition, then, otherwise, type=then.type) if condition.pieces else otherwise


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct node once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(node.children))


def taps(*roots: Expr) -> list[Tap]:
    return [node for node in walk(*roots) if isinstance(node, Tap)]


def reads(*roots: Expr) -> list[Read]:
    return [node for node in walk(*roots) if isinstance(node, Read)]


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, operands first."""
    done: dict[Expr, Expr] = {}
    for node in walk(root):
        children = tuple(done[child] for child in node.children)
        unchanged = all(new is old for new, old in zip(children, node.children, strict=True))
        rebuilt = node if unchanged else node.with_children(children)
        # An `If` whose branches have become equal is now that branch, which has had its turn.
        done[node] = rebuilt if any(rebuilt is child for child in children) else rule(rebuilt)
    return done[root]


def substitute(
    root: Expr, values: Mapping[str, Affine], accumulators: Mapping[str, Expr] | None = None
) -> Expr:
    """Replace free indices, and accumulators by their free name, renaming axes that would capture."""
    accumulators = accumulators or {}
    replaced = values.keys() | accumulators.keys()
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node.names.isdisjoint(replaced):
            return node
        if node not in done:
            done[node] = build(node)
        return done[node]

    def build(node: Expr) -> Expr:
        if isinstance(node, Access):
            return replace(node, indices=tuple(index.substitute(values) for index in node.indices))
        if isinstance(node, IndexValue):
            return IndexValue(node.index.substitute(values), type=node.type)
        if isinstance(node, Accumulator):
            return accumulators[node.free_name]
        if isinstance(node, If):
            return choose(node.condition.substitute(values), visit(node.then), visit(node.otherwise))
        if isinstance(node, Lookup):
            return looked_up(node)
        if isinstance(node, Reduction):
            return node.substituted(values)
        if not isinstance(node, Reduce):
            return node.with_children(tuple(map(visit, node.children)))
        free = node.step.names - {node.axis, node.accumulator.free_name}
        inner_values = {name: value for name, value in values.items() if name in free}
        inner_accumulators = {name: value for name, value in accumulators.items() if name in free}
        incoming = [v.names for v in inner_values.values()] + [v.names for v in inner_accumulators.values()]
        # `range` would confuse the axis with a name of the bounds, too.
        incoming += [bound.substitute(values).names for bound in node.starts + node.stops]
        taken = {name.lstrip("@") for name in free.union(*incoming)}
        if node.axis in taken:
            node = node.renamed(fresh_name(node.axis, taken))
        return replace(
            node,
            starts=tuple(bound.substitute(values) for bound in node.starts),
            stops=tuple(bound.substitute(values) for bound in node.stops),
            seed=visit(node.seed),
            step=substitute(node.step, inner_values, inner_accumulators),
        )

    def looked_up(node: Lookup) -> Expr:
        incoming = [v.names for v in values.values()] + [v.names for v in accumulators.values()]
        node = node.apart_from(tuple(set(values).union(*incoming)))
        key, extent, body = visit(node.key), node.extent.substitute(values), visit(node.body)
        if (numerator := wrapped_index(key, extent)) and extent.is_constant and extent.constant > 0:
            return substitute(body, {node.axis: numerator % extent.constant})
        return replace(node, key=key, extent=extent, body=body, fill=node.fill and visit(node.fill))

    return visit(root)


def wraps(root: Expr) -> bool:
    """Whether some subscript is taken modulo a symbolic size."""
    return any(isinstance(node, Lookup) and wrapped_index(node.key, node.extent) for node in walk(root))


def wrapped_index(key: Expr, extent: Affine) -> Affine | None:
    """The index expression `a`, if the key of a lookup is `a mod extent`."""
    match key:
        case Apply(op="mod", operands=(IndexValue() as numerator, IndexValue() as divisor)):
            return numerator.index if divisor.index == extent else None
    return None


def unrolled(reduce: Reduce) -> Expr:
    """A reduction of known trip count, written out."""
    assert reduce.trip_count is not None
    start = max(reduce.starts, key=lambda bound: bound.constant)
    value = reduce.seed
    for offset in range(reduce.trip_count):
        value = reduce.step_at(start + offset, value)
    return value
