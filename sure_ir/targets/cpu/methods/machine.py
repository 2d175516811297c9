"""A builder that knows its processor, its arrays, and what holds of the loop indices around it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod

from xdsl.dialects import arith, builtin, memref, scf
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Block, Region, SSAValue

from sure_ir.analysis.sets import Forms, Polyhedra
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name
from sure_ir.dialects.builtin import memref_type, named
from sure_ir.machines.cpu import CpuTarget
from sure_ir.targets.loops.builder import INDEX, Builder, Carried, Values

LINE_BYTES = 64
_HUGE_BYTES = 2**26
# Sums are regrouped here, with care for accuracy, so LLVM gets no leave to regroup them again.
_FAST_MATH = arith.FastMathFlagsAttr(
    [FastMathFlag.ALLOW_CONTRACT, FastMathFlag.ALLOW_RECIP, FastMathFlag.APPROX_FUNC]
)


@dataclass(frozen=True)
class Array:
    memref: SSAValue
    element: str
    extents: Forms
    wrapped: tuple[int, ...] = ()
    """The positions whose subscripts, which are never negative, count modulo the extent."""
    is_result: bool = False
    """Whether nothing reads it again in this kernel, so that a large one may bypass the cache."""
    is_packed: bool = False
    """Whether whole vectors may be read from it, whatever the lanes and conditions."""

    @property
    def known_bytes(self) -> int:
        """0 if that depends on a symbolic size."""
        count = prod(extent.constant if extent.is_constant else 0 for extent in self.extents)
        return count * ex.ELEMENT_BYTES[self.element]

    @property
    def is_huge(self) -> bool:
        """Whether it is known to be larger than any cache."""
        return self.known_bytes >= _HUGE_BYTES


@lru_cache(maxsize=64)
def _polyhedra(names: frozenset[str], facts: tuple[Constraint, ...]) -> Polyhedra:
    """Each parameter slows isl. One that is bounded on one side only says nothing of the others."""
    while True:
        signs = {(name, c > 0) for fact in facts for side in fact.inequalities() for name, c in side.terms}
        free = {name for name, sign in signs if (name, not sign) not in signs}.difference(names)
        if not free:
            return Polyhedra(sorted(names.union(*(fact.value.names for fact in facts))), facts)
        facts = tuple(fact for fact in facts if free.isdisjoint(fact.value.names))


class Machine(Builder):
    def __init__(
        self, block: Block, indices: Mapping[str, SSAValue], target: CpuTarget, fast_math: bool
    ) -> None:
        super().__init__(block, indices)
        self.target = target
        self.fast_math = fast_math
        self.flags = _FAST_MATH if fast_math else None
        self.arrays: dict[str, Array] = {}
        self.typical: dict[str, int] = {}
        """The value that the program declares for each symbolic size."""
        self.is_threaded = False
        """Whether this code already runs on one thread of several."""
        self._facts: tuple[Constraint, ...] = ()

    def lanes_for(self, *roots: ex.Expr) -> int:
        """How many of the widest values in these expressions fill a register."""
        widest = max(ex.ELEMENT_BYTES.get(node.type, 0) for node in ex.walk(*roots))
        return self.target.vector_bytes // max(widest, 4)

    def rows_collide(self, name: str) -> bool:
        """Whether neighbouring rows of an array fall in one set of the first cache."""
        array, near = self.arrays[name], self.target.line_bytes // 2
        if not array.extents[-1].is_constant:
            return False
        length = array.extents[-1].constant * ex.ELEMENT_BYTES[array.element]
        return length > near and (length + near) % self.target.l1_set_bytes < 2 * near

    def assume(self, constraints: Iterable[Constraint]) -> None:
        """Note what holds until the end of the current block."""
        self._facts += tuple(c for c in constraints if c.value.is_linear and not c.value.is_constant)

    def polyhedra(self, names: Iterable[str]) -> Polyhedra:
        """For sets in which `names`, the sizes and enclosing indices, are parameters."""
        return _polyhedra(frozenset(names), self._facts)

    def fresh(self, name: str) -> str:
        """The mark keeps it apart from every index of a definition, bound or not."""
        return fresh_name(name.rstrip("'") + "'", self._indices)

    def named_index(self, name: str, value: SSAValue, between: Sequence[Affine] = ()) -> Affine:
        self.bind(name := self.fresh(name), value, between)
        return Affine.of(name)

    def greatest(self, forms: Sequence[Affine]) -> Affine:
        """One form for the maximum of several."""
        if all((form - forms[0]).is_constant for form in forms):
            return max(forms, key=lambda form: form.constant)
        result = self.named_index("first", self.maximum(forms), forms)
        self.assume(Constraint(result - form) for form in forms)
        return result

    def least(self, forms: Sequence[Affine]) -> Affine:
        if all((form - forms[0]).is_constant for form in forms):
            return min(forms, key=lambda form: form.constant)
        result = self.named_index("stop", self.minimum(forms), forms)
        self.assume(Constraint(form - result) for form in forms)
        return result

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer = self._facts, self.is_threaded
        with super().inside(block):
            yield
        self._facts, self.is_threaded = outer

    @contextmanager
    def loop(
        self,
        name: str,
        starts: Sequence[Affine],
        stops: Sequence[Affine],
        step: int = 1,
        carried: Values = (),
        unroll: int = 1,
    ) -> Iterator[Carried]:
        with super().loop(name, starts, stops, step, carried) as state:
            if unroll > 1 and (op := self.block.parent_op()):
                op.attributes["unroll"] = builtin.IntegerAttr(unroll, builtin.i64)
            self.assume_between(Affine.of(name), starts, stops)
            named(self._indices[name], name.replace("'", ""))
            yield state

    @contextmanager
    def each(
        self, name: str, starts: Sequence[Affine], stops: Sequence[Affine], step: int = 1
    ) -> Iterator[Affine]:
        """A loop that carries nothing, under a name like `name`. One of a single step needs no op."""
        if (
            len(starts) == len(stops) == 1
            and (n := stops[0] - starts[0]).is_constant
            and 0 < n.constant <= step
        ):
            yield starts[0]
            return
        with self.loop(name := self.fresh(name), starts, stops, step):
            yield Affine.of(name)

    def assume_between(self, index: Affine, starts: Sequence[Affine], stops: Sequence[Affine]) -> None:
        self.assume(map(Constraint, [index - start for start in starts] + [s - 1 - index for s in stops]))

    def when(
        self, condition: Domain, then: Callable[[], None], otherwise: Callable[[], None] | None = None
    ) -> None:
        def assuming() -> None:
            self.assume(condition.pieces[0] if len(condition.pieces) == 1 else ())
            then()

        if condition.is_universe:
            then()
        elif condition.pieces:
            self.branch(condition, assuming, otherwise)
        elif otherwise:
            otherwise()

    @contextmanager
    def threads(self, count: SSAValue) -> Iterator[SSAValue]:
        """Run the enclosed ops for each number below `count`, in any order."""
        body = Block(arg_types=[INDEX])
        self.add(scf.ParallelOp([self.constant(0)], [count], [self.constant(1)], Region(body)))
        with self.inside(body):
            self.is_threaded = True
            yield named(body.args[0], "task")
            self.add(scf.ReduceOp())

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep the enclosed ops on one thread."""
        was_threaded, self.is_threaded = self.is_threaded, True
        yield
        self.is_threaded = was_threaded

    @contextmanager
    def scratch(
        self, name: str, element: str, extents: Forms, wrapped: tuple[int, ...] = (), is_packed: bool = False
    ) -> Iterator[str]:
        """A new array for the enclosed ops, which starts on a cache line. Gives its name."""
        sizes = [self.maximum([extent, Affine()]) for extent in extents if not extent.is_constant]
        alignment = builtin.IntegerAttr(LINE_BYTES, builtin.i64)
        buffer = named(self.value(memref.AllocOp(sizes, [], memref_type(element, extents), alignment)), name)
        name = fresh_name(name + "'", self.arrays)
        self.arrays[name] = Array(buffer, element, extents, wrapped, is_packed=is_packed)
        yield name
        del self.arrays[name]
        self.add(memref.DeallocOp.get(buffer))

    def collapsed(self, name: str, position: int) -> str:
        """The name of a view, in which a dimension of constant extent joins the one at `position`."""
        array = self.arrays[name]
        outer, inner = array.extents[position : position + 2]
        extents = (*array.extents[:position], outer * inner.constant, *array.extents[position + 2 :])
        groups = [[n + (n > position)] + [n + 1] * (n == position) for n in range(len(extents))]

        def build() -> SSAValue:
            reassociation = builtin.ArrayAttr(
                builtin.ArrayAttr(builtin.IntegerAttr(n, builtin.i64) for n in group) for group in groups
            )
            op = memref.CollapseShapeOp.build(
                operands=[array.memref],
                result_types=[memref_type(array.element, extents)],
                properties={"reassociation": reassociation},
            )
            return self.value(op)

        view = f"{name}/{position}"
        self.arrays[view] = replace(array, memref=self.once((array.memref, position), build), extents=extents)
        return view
