"""A pass of your own:

sure-opt examples/jacobi2d.sure --load-pass-plugin examples/plugins/skew.py --skew="index=i by=t" -t sure
"""

from dataclasses import dataclass, replace

from sure_ir.analysis.checks import check_system
from sure_ir.analysis.uniformity import classify_taps
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import Definition, System
from sure_ir.passes.base import SystemPass


@dataclass(frozen=True)
class Skew(SystemPass):
    """Move each point along `index` by `factor` times an earlier index, `by`. The results stay the same."""

    name = "skew"

    index: str
    by: str
    factor: int = 1

    def transform(self, system: System) -> System:
        if system.is_lean:
            raise SureError("--skew needs the system as it was written, not the lean form", system.location)
        # Skewing by an earlier index keeps the order of the points, so the same one writes an element last.
        if (
            self.index not in system.indices
            or self.by not in system.indices[: system.indices.index(self.index)]
        ):
            raise SureError(
                f"cannot skew '{self.index}' by '{self.by}'",
                system.location,
                f"name two of {', '.join(system.indices)}, with 'by' the earlier",
            )
        old_index = {self.index: Affine.of(self.index) - Affine.of(self.by) * self.factor}
        moved = system.substitute(old_index)
        skewed = replace(moved.with_definitions(map(self._with_moved_targets, moved.definitions)), tau=None)
        check_system(skewed)
        for tap in classify_taps(skewed):
            if tap.vector and min(tap.vector) < 0:
                remark(f"{tap.tap} still has the dependence vector {tap.vector}", tap.tap.location)
        return skewed

    def _with_moved_targets(self, definition: Definition) -> Definition:
        axis, along = definition.indices.index(self.index), definition.indices.index(self.by)

        def move(node: ex.Expr) -> ex.Expr:
            if not isinstance(node, ex.Tap):
                return node
            target = list(node.indices)
            target[axis] += target[along] * self.factor
            return replace(node, indices=tuple(target))

        return replace(definition, body=ex.rewrite(definition.body, move))
