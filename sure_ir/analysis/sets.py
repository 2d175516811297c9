"""Between our affine forms and isl's sets and maps.

isl never sees a user's name, since some (`min`, `mod`, `NaN`) mean something to it. Dimensions match
by position, and parameters by their position in `Polyhedra.symbols`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import islpy as isl

from sure_ir import limits
from sure_ir.analysis.frames import Frame
from sure_ir.analysis.optima import minimum
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects.affine import Affine, Conjunction, Constraint, Domain
from sure_ir.dialects.model import System
from sure_ir.locks import isl_lock

Forms = tuple[Affine, ...]
DIM, PARAM, IN, OUT = isl.dim_type.set, isl.dim_type.param, isl.dim_type.in_, isl.dim_type.out


class EffortError(SureError):
    """isl gave up."""


@contextmanager
def bounded(task: str, location: Location | None = None, operations: int | None = None) -> Iterator[None]:
    """Limit the effort of the enclosed isl calls. `task` completes "too complex to ..."."""
    context = isl.DEFAULT_CONTEXT
    operations = operations or limits.SOLVER_OPERATIONS
    with isl_lock:
        outer = context.get_max_operations()
        context.reset_operations()
        context.set_max_operations(_within(operations, outer))
        try:
            yield
        except (isl.Error, TypeError) as error:
            if "maximal number of operations" not in str(error) and not _is_spent(context):
                raise
            hint = "fewer pieces, smaller coefficients or several smaller systems make it easier"
            raise EffortError(f"this system is too complex to {task}", location, hint) from None
        finally:
            context.reset_operations()
            context.set_max_operations(_within(outer, context.get_max_operations()))


def _within(operations: int, other: int) -> int:
    """Once `Frame` has cut a budget for slow operations, the blocks inside and around it are cut too."""
    return min(operations, other) if other == limits.SLOW_SOLVER_OPERATIONS else operations


def _is_spent(context: isl.Context) -> bool:
    """Where the budget ends, isl's parser reports bad syntax and its printer gives None."""
    try:
        isl.Val.zero(context)
    except isl.Error:
        return True
    return False


class Polyhedra:
    """Builds isl objects over some symbolic parameters, and reads them back.

    Sets and maps come without `context`, the assumptions on the parameters: intersect with it before
    asking a question, or use `is_empty`.
    """

    def __init__(self, symbols: Sequence[str] = (), assumptions: Iterable[Constraint] = ()) -> None:
        self.symbols = tuple(symbols)
        self.assumptions = tuple(assumptions)

    @staticmethod
    def of(system: System) -> Polyhedra:
        """For `system.specialized()`: symbolic sizes are at least 1, and no extent is negative."""
        tensors = replace(system, definitions=(), storage=()).specialized().tensors.values()
        extents = [extent for tensor in tensors for extent in tensor.extents if not extent.is_constant]
        sizes = [Affine.of(name) - 1 for name in system.symbols]
        return Polyhedra(system.symbols, map(Constraint, dict.fromkeys(sizes + extents)))

    @cached_property
    def context(self) -> isl.Set:
        return self.set((), Domain.where(*self.assumptions)).params()

    def set(self, indices: Sequence[str], domain: Domain, name: str = "") -> isl.Set:
        points = Frame(self.symbols, indices).set(domain)
        return points.set_tuple_name(name) if name else points

    def map(
        self,
        indices: Sequence[str],
        forms: Iterable[Affine],
        domain: Domain | None = None,
        source: str = "",
        target: str = "",
    ) -> isl.Map:
        """From each point of `domain` to the values of `forms` there."""
        frame = Frame(self.symbols, indices)
        function = frame.map(forms)
        if domain is not None:
            function = function.intersect_domain(frame.set(domain))
        function = function.set_tuple_name(IN, source) if source else function
        return function.set_tuple_name(OUT, target) if target else function

    def is_empty(self, points: isl.Set | isl.Map) -> bool:
        """Whether there is no point at any allowed size."""
        return points.intersect_params(self.context).is_empty()

    def is_subset(self, inner: isl.Set, outer: isl.Set) -> bool:
        return inner.intersect_params(self.context).is_subset(outer)

    def sample(self, points: isl.Set) -> tuple[tuple[int, ...], dict[str, int]]:
        """A point of a set that is not empty, with sizes at which it is there: the least, if there is one."""
        count = len(self.symbols)
        allowed = points.intersect_params(self.context).align_params(self.context.get_space())
        flat = allowed.flatten().reset_tuple_id().move_dims(DIM, 0, PARAM, 0, count)
        for position in range(flat.dim(DIM)):
            least = minimum(flat, position)
            if not least.is_int():
                least = flat.sample_point().get_coordinate_val(DIM, position)
            flat = flat.fix_val(DIM, position, least)
        point = flat.sample_point()
        values = [point.get_coordinate_val(DIM, n).to_python() for n in range(flat.dim(DIM))]
        return tuple(values[count:]), dict(zip(self.symbols, values, strict=False))

    def affine(self, aff: isl.Aff, indices: Sequence[str]) -> Affine:
        """`aff` must have an integer value wherever it is used."""
        denominator = aff.get_denominator_val()
        aff = aff.scale_val(denominator)
        terms = [(name, aff.get_coefficient_val(IN, n)) for n, name in enumerate(indices)]
        for n in range(aff.dim(PARAM)):
            name = self.symbols[int(str(aff.get_dim_name(PARAM, n))[1:])]
            terms.append((name, aff.get_coefficient_val(PARAM, n)))
        total = Affine.sum(((name, c.to_python()) for name, c in terms), aff.get_constant_val().to_python())
        for n in range(aff.dim(isl.dim_type.div)):
            if factor := aff.get_coefficient_val(isl.dim_type.div, n).to_python():
                total += self.affine(aff.get_div(n), indices) * factor
        return total // denominator.to_python()

    def domain(self, points: isl.Set, indices: Sequence[str], given: isl.Set | None = None) -> Domain:
        """The constraints of `points`, less those that the assumptions or `given` imply."""
        simple = points.coalesce().remove_redundancies().gist_params(self.context)
        if given is not None:
            simple = simple.gist(given.intersect_params(self.context))
        pieces = simple.coalesce().compute_divs().get_basic_sets()
        return Domain(tuple(self._conjunction(piece, indices) for piece in pieces if not piece.is_empty()))

    def pieces(self, function: isl.Map, indices: Sequence[str]) -> list[tuple[isl.Set, Forms]]:
        """A single-valued map as disjoint sets, each with its forms."""
        pieces: list[tuple[isl.Set, Forms]] = []

        def add(points: isl.Set, forms: isl.MultiAff) -> None:
            count = forms.dim(OUT)
            pieces.append((points, tuple(self.affine(forms.get_at(n), indices) for n in range(count))))

        isl.PwMultiAff.from_map(function).coalesce().foreach_piece(add)
        return [(points, forms) for points, forms in pieces if not self.is_empty(points)]

    def _conjunction(self, piece: isl.BasicSet, indices: Sequence[str]) -> Conjunction:
        constraints = [
            Constraint(self.affine(c.get_aff(), indices), c.is_equality()) for c in piece.get_constraints()
        ]

        def reading_order(constraint: Constraint) -> tuple[int, bool]:
            used = [n for n, name in enumerate(indices) if name in constraint.value.names]
            return (used[-1], constraint.value.coefficient(indices[used[-1]]) < 0) if used else (-1, False)

        settled = (c for c in constraints if not (c.value.is_constant and c.holds({})))
        return tuple(sorted(settled, key=reading_order))


def is_shift(relation: isl.Map) -> bool:
    """Whether all points move by the same distance."""
    unnamed = relation.reset_tuple_id(IN).reset_tuple_id(OUT)
    return relation.dim(IN) == relation.dim(OUT) and unnamed.deltas().is_singleton()


def schedule_under(constraints: isl.ScheduleConstraints) -> isl.Schedule | None:
    """What isl's scheduler finds, or None if it finds that no affine schedule exists."""
    context = constraints.get_ctx()
    # isl keeps factors below half the extents, which gives better loops, but none on a thin, skewed domain.
    for has_small_factors in (True, False):
        context.set_schedule_treat_coalescing(has_small_factors)
        try:
            return constraints.compute_schedule()
        except isl.Error as error:
            if "unable to carry" not in str(error):
                raise
        finally:
            context.set_schedule_treat_coalescing(True)
    return None
