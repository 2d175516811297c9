"""Chooses the `type` of a printed file, so that its values get the types that they have."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sure_ir.diagnostics import Source, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain
from sure_ir.dialects.model import Function
from sure_ir.lang.elaborate import elaborate
from sure_ir.lang.spelling import Typing, has_integers


def in_fitting_type(function: Function, text_in: Callable[[Typing], str]) -> str:
    """Under a float, integers are inferred, so the text is read back to see that they come out the same."""
    elements = [tensor.element for tensor in function.tensors.values()]
    declared = [system.short.element for system in function.systems if system.short]
    computed = _floats_computed(function)
    working = "f32" if "f64" not in computed and ("f32" in computed or "f64" not in elements) else "f64"
    real = next((element for element in declared + elements if ex.computed_as(element) == working), working)
    if not any(map(has_integers, function.systems)):
        return text_in(Typing(real))
    floats = set(filter(ex.is_float, elements))
    typings = list(map(Typing, [*declared, *([] if floats or computed else ["i32"]), real, "f32"]))
    # Under i32 every type is spelt, except that the tensors decide the one type of the floats.
    fits_i32 = computed <= {"f32" if floats and "f64" not in floats else "f64"}
    for typing in dict.fromkeys(typings if fits_i32 else [*typings, Typing(real, casts=True)]):
        with suppress(SureError):
            text = text_in(typing)
            if _bodies(function) <= _bodies(elaborate(Source("", text), "", symbolic=function.symbols)):
                return text
    if not fits_i32:
        message = "a .sure file cannot say this mixture of integers and floats"
        raise SureError(message, function.systems[0].location, "use -t mlir")
    return text_in(Typing("i32"))


def _bodies(function: Function) -> set[tuple[int, str, ex.Expr]]:
    """Without the ranges of their reductions, which have many spellings and no types."""

    def bare(node: ex.Expr) -> ex.Expr:
        return replace(node, range=Domain()) if isinstance(node, ex.Reduction) else node

    systems = enumerate(function.systems)
    return {(n, d.target, ex.rewrite(d.body, bare)) for n, system in systems for d in system.definitions}


def _floats_computed(function: Function) -> set[str]:
    definitions = [definition for system in function.systems for definition in system.definitions]
    used = {
        d.body.type for d in definitions if not d.is_output or isinstance(d.body, ex.Const | ex.IndexValue)
    }
    for node in ex.walk(*(definition.body for definition in definitions)):
        if isinstance(node, ex.Reduction):
            used.add(node.term.type)
        elif isinstance(node, ex.Apply):
            first = node.operands[0]
            # A float that is computed, or that is converted for more than to be stored in 16 bits.
            is_kept = (
                node.type not in ("f32", *ex.HALVES)
                and isinstance(first, ex.Apply)
                and first.op == "convert"
                and first.operands[0].type not in ex.HALVES
            )
            is_computed = node.op != "convert" or is_kept
            used |= {o.type for o in node.operands if is_computed or isinstance(o, ex.Const | ex.IndexValue)}
    return used & {"f32", "f64"}
