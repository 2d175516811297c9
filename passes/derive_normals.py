"""`--derive-normals`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from sure_ir.analysis.normals import describe_face, face_normals
from sure_ir.diagnostics import SureError, remark
from sure_ir.dialects.builtin import integers
from sure_ir.dialects.sure import EquationOp, read_system
from sure_ir.passes.base import system_ops
from sure_ir.passes.uniformize import uniformize_short_forms


@dataclass(frozen=True)
class DeriveNormals(ModulePass):
    """Record on each input and output face its outward `normal`.

    For a face in the plane `a.p = b` that is `a` or `-a`, whichever points away from the domain. If the
    domain is empty or lies in the plane, larger values of the parameters decide. If they do not either, the
    normal is `"undetermined"`, with a remark. A region has no normal.
    """

    name = "derive-normals"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        uniformize_short_forms(op)
        for system_op in system_ops(op):
            system = read_system(system_op)
            if system.is_lean:
                raise SureError(
                    "the lean form has no faces, and so no normals",
                    system.location,
                    "run --derive-normals before the passes that make a system lean",
                )
            face_ops = [child for child in system_op.definitions if not isinstance(child, EquationOp)]
            for face_op, (face, normal) in zip(face_ops, face_normals(system), strict=True):
                if normal:
                    face_op.attributes["normal"] = integers(normal)
                elif face.plane:
                    face_op.attributes["normal"] = StringAttr("undetermined")
                    remark(
                        f"the normal of {describe_face(face)} is undetermined: the domain lies to "
                        "no one side of its plane, even at larger values of the parameters",
                        face.location,
                        "its flux will not be checked",
                    )
