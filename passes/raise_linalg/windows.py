"""What the sizes must satisfy for an op to stay inside its operands.

linalg leaves a read outside an operand undefined, but a system must be right at all its sizes. So a system
takes, in place of the extent of such an operand, the room that the operand has to spare. A size is at
least 1, and a kernel checks that when it is called.
"""

from __future__ import annotations

from collections.abc import Sequence

from sure_ir.analysis.accesses import sites
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.uniform_nests import LoopNest
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, Constraint, Domain, fresh_name, variables
from sure_ir.dialects.integers import MARGIN, signs, solved_for_margin
from sure_ir.dialects.model import Definition
from sure_ir.passes.raise_linalg.indexing import bounds, is_nonnegative
from sure_ir.passes.raise_linalg.operands import Operands


def requirements(nest: LoopNest, operands: Operands) -> tuple[Affine, ...]:
    """Forms in the sizes that must not be negative."""
    roots = [part for update in nest.updates for part in (update.value, update.initial)]
    extents = [
        *nest.extents.values(),
        *(e for read in ex.reads(*roots) for e in operands.tensors[read.source].extents),
    ]
    parts: list[Affine | ex.Expr] = [*extents, *roots]
    symbols = sorted(set().union(*(part.names for part in parts)) - nest.extents.keys())
    if not symbols:
        return ()
    indices, found = tuple(nest.extents), []
    polyhedra = Polyhedra(symbols, map(Constraint, [*extents, *(size - 1 for size in variables(symbols))]))
    box = Domain.box(variables(indices), nest.extents.values())
    with bounded("check", nest.location):
        for site in (
            s for root in roots for s in sites(polyhedra, Definition("equation", "", indices, box, root))
        ):
            inside = Domain.box(site.access.indices, operands.tensors[site.access.source].extents)
            for side in (c.value for c in inside.constraints() if c.value.names <= {*indices, *symbols}):
                holds = Domain.where(Constraint(side))
                if not is_nonnegative(side, nest.extents) and not polyhedra.is_subset(
                    site.points, polyhedra.set(site.indices, holds)
                ):
                    found.append(Constraint(bounds(side, nest.extents)[0]).tightened().value)
    return tuple(dict.fromkeys(found))


def with_margins(
    required: Sequence[Affine], symbols: Sequence[str]
) -> tuple[dict[str, Affine], dict[str, Affine]]:
    """Each new size in terms of the old ones, and each old size that it replaces in terms of the new."""
    margins: dict[str, Affine] = {}
    solved: dict[str, Affine] = {}
    for form in required:
        if -1 not in signs(current := form.substitute(solved)):
            continue
        margin = fresh_name(MARGIN, margins)
        if (solution := solved_for_margin(current, [s for s in symbols if s not in solved], margin)) is None:
            raise SureError("it is not known to stay inside its operands")
        margins[margin] = form + 1
        solved = {name: value.substitute(solution) for name, value in solved.items()} | solution
    return margins, solved
