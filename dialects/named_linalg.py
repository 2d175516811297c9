"""The indexing maps of linalg's named ops, most of which follow from their names."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from sure_ir.dialects.affine import Affine, variables
from sure_ir.dialects.builtin import Scope, name_of

Maps = tuple[builtin.AffineMapAttr, ...]

CONTRACTIONS = {
    "dot": "k,k,",
    "matvec": "ik,k,i",
    "vecmat": "k,kj,j",
    "matmul": "ik,kj,ij",
    "batch_matvec": "bik,bk,bi",
    "batch_vecmat": "bk,bkj,bj",
    "batch_matmul": "bik,bkj,bij",
    "batch_reduce_matmul": "bik,bkj,ij",
    "quantized_matmul": "ik,kj,,,ij",
    "quantized_batch_matmul": "bik,bkj,,,bij",
    "mmt4d": "iklp,jkmp,ijlm",
    "batch_mmt4d": "biklp,bjkmp,bijlm",
}
"""The subscripts of each operand. The loops are in alphabetical order."""
ELEMENTWISE = (
    *("copy", "exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square"),
    *("tanh", "erf", "add", "sub", "mul", "div", "div_unsigned", "max", "min", "powf", "select"),
)
WINDOWED = re.compile(
    r"(?P<kind>conv|depthwise_conv|pooling)(?:_(?P<rank>[123])d)?"
    r"(?:_(?P<image>n[gc]*(?:d?h)?w[gc]*)(?:_(?P<filter>[fgcmdhw]+))?)?"
    r"(?:_(?P<fold>sum|max|min)(?P<unsigned>_unsigned)?)?(?P<quantized>_q)?"
)


def indexing_maps(op: Operation) -> Maps | None:
    """A map for each operand of a structured op, or None for any other op."""
    name = name_of(op).removeprefix("linalg.")
    if isa(listed := op.properties.get("indexing_maps"), builtin.ArrayAttr[builtin.AffineMapAttr]):
        return listed.data
    ranks = [v.type.get_num_dims() if isinstance(v.type, builtin.ShapedType) else 0 for v in op.operands]
    if name in CONTRACTIONS:
        return contraction_maps(name)
    if window := WINDOWED.fullmatch(name):
        return _window_maps(op, window)
    if not ranks:
        return None
    loops = variables(f"d{n}" for n in range(max(ranks)))
    if name in (*ELEMENTWISE, "elementwise", "map", "fill"):
        return _maps(loops, [loops[:rank] for rank in ranks])
    axes = integers_of(op, "permutation" if name == "transpose" else "dimensions")
    others = [loop for axis, loop in enumerate(loops) if axis not in axes]
    if name == "transpose" and sorted(axes) == list(range(len(loops))):
        return _maps(loops, [[loops[axes.index(axis)] for axis in range(len(loops))], loops])
    if name == "broadcast":
        return _maps(loops, [others, loops])
    if name == "reduce":
        return _maps(loops, [loops] * (len(ranks) // 2) + [others] * (len(ranks) // 2))
    return None


def contraction_maps(name: str) -> Maps:
    operands = CONTRACTIONS[name].split(",")
    return _maps(variables(sorted(set("".join(operands)))), [variables(each) for each in operands])


def integers_of(op: Operation, name: str) -> list[int]:
    """An integer, an array or a vector among the properties or attributes of `op`."""
    given: Attribute | None = op.properties.get(name, op.attributes.get(name))
    if isinstance(given, builtin.IntegerAttr):
        return [given.value.data]
    is_listed = isinstance(given, builtin.DenseArrayBase | builtin.DenseIntOrFPElementsAttr)
    return list(map(int, given.get_values())) if is_listed else []  # type: ignore[union-attr]


def _window_maps(op: Operation, name: re.Match[str]) -> Maps | None:
    """Lower-case letters are those of the layouts in the name. Upper-case ones step through the window."""
    image = name["image"] or "dhw"[-int(name["rank"] or 1) :]
    space = [letter for letter in image if letter in "dhw"]
    strides, dilations = (integers_of(op, key) or [1] * len(space) for key in ("strides", "dilations"))
    if not len(strides) == len(dilations) == len(space):
        return None
    window = [letter.upper() if letter in space else letter for letter in name["filter"] or space]
    result = image.replace("c", "f") if name["kind"] == "conv" else image + "m" * ("m" in window)
    summed = [s.upper() if s in space else s for s in image if s in space or s not in result]
    sample = {
        s: Affine.of(s) * stride + Affine.of(s.upper()) * dilation
        for s, stride, dilation in zip(space, strides, dilations, strict=True)
    }
    operands = [[sample.get(s, Affine.of(s)) for s in image], variables(window)]
    zero_points = [(), ()] if name["quantized"] else []
    if not set(window) <= {*result, *summed}:
        return None
    return _maps(variables([*result, *summed]), [*operands, *zero_points, variables(result)])


def _maps(loops: Sequence[Affine], operands: Sequence[Sequence[Affine]]) -> Maps:
    return tuple(map(Scope([str(loop) for loop in loops]).to_map, operands))
