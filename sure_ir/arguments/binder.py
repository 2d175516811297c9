"""Matches the arguments of one call to a kernel's signature."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from sure_ir.arguments.arrays import (
    Array,
    input_array,
    is_dense,
    new_array,
    numpy_dtype,
    overlaps_itself,
    view_of,
)
from sure_ir.arguments.sizes import Shape, shape_of, solve_sizes
from sure_ir.diagnostics import UsageError, suggest
from sure_ir.dialects.signature import Signature


@dataclass(slots=True)
class Call:
    """The arguments by name, in the signature's order.

    The arrays are row-major and in the machine's byte order. Each output is aligned, and overlaps no other.
    An updated output holds its initial value; the others hold anything.
    """

    inputs: dict[str, Array]
    outputs: dict[str, Array]
    sizes: dict[str, int]
    _buffers: dict[str, Array]

    def results(self) -> dict[str, Array]:
        """The outputs, once they have been computed: in the caller's buffers, where there are any."""
        for name, buffer in self._buffers.items():
            if buffer is not self.outputs[name]:
                np.copyto(buffer, self.outputs[name])
        return self.outputs | self._buffers


class Binder:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._tensors = {tensor.name: tensor for tensor in signature.tensors}
        readable = (*(tensor.name for tensor in signature.inputs), *signature.updated)
        self._readable = {name: numpy_dtype(self._tensors[name].element) for name in readable}
        self._writable = {tensor.name: numpy_dtype(tensor.element) for tensor in signature.outputs}
        # Most calls repeat the shapes of an earlier one.
        self._solve = lru_cache(maxsize=64)(self._solve_shapes)

    def bind(
        self,
        arrays: Mapping[str, object],
        out: Mapping[str, object] | None = None,
        sizes: Mapping[str, object] | None = None,
    ) -> Call:
        """`arrays` holds the inputs, and the initial value of each updated output that `out` lacks."""
        buffers = {} if out is None else self._buffers(out)
        if arrays.keys() != self._readable.keys():
            self._check_inputs(arrays, buffers)
        given, awkward = {}, []
        for name, dtype in self._readable.items():
            array = arrays.get(name)
            # Calls must be cheap, so the usual case is settled in one step.
            if type(array) is np.ndarray and array.dtype is dtype and array.flags.c_contiguous:
                given[name] = array
            elif name in arrays:
                given[name] = input_array(self._tensors[name], array)
                awkward.append(name)
        solved, output_shapes = self._solve(
            tuple([(name, array.shape) for name, array in (*given.items(), *buffers.items())]),
            () if sizes is None else self._stated(sizes),
        )

        outputs = {}
        for (name, dtype), shape in zip(self._writable.items(), output_shapes, strict=True):
            buffer, initial = buffers.get(name), given.pop(name, None)
            if buffer is not None and is_dense(buffer, True) and not _overlaps_any(buffer, given.values()):
                outputs[name] = buffer
            else:
                outputs[name] = new_array(name, shape, dtype)
            if name in self._signature.updated:
                source = buffers[name] if initial is None else initial
                if source is not outputs[name]:
                    np.copyto(outputs[name], source)
        for name in awkward:
            if name in given and not is_dense(original := given[name]):
                given[name] = new_array(name, original.shape, self._readable[name])
                np.copyto(given[name], original)
        return Call(given, outputs, solved.copy(), buffers)

    def _solve_shapes(
        self, shapes: tuple[tuple[str, Shape], ...], stated: tuple[tuple[str, int], ...]
    ) -> tuple[dict[str, int], list[Shape]]:
        given = [(self._tensors[name], shape) for name, shape in shapes]
        sizes = solve_sizes(self._signature, given, dict(stated))
        return sizes, [shape_of(tensor, sizes) for tensor in self._signature.outputs]

    def _check_inputs(self, arrays: Mapping[str, object], buffers: Mapping[str, Array]) -> None:
        for name in arrays:
            if name in self._writable and name not in self._readable:
                raise UsageError(
                    f"'{name}' is an output, not an input", hint=f'pass it as out={{"{name}": buffer}}'
                )
            if name in self._signature.sizes and name not in self._readable:
                raise UsageError(
                    f"'{name}' is a size, not an input", hint=f'pass it as sizes={{"{name}": 8}}'
                )
        self._check_names("input", arrays, self._readable)
        for name in self._readable:
            if name not in arrays and name not in buffers:
                tensor = self._tensors[name]
                extents = "".join(f"[{extent}]" for extent in tensor.extents)
                raise UsageError(
                    f"the input '{name}' is missing",
                    hint=f"give an array of {numpy_dtype(tensor.element)} for {name}{extents}",
                )

    def _check_names(self, kind: str, given: Collection[object], known: Collection[str]) -> None:
        for name in given:
            if name not in known:
                listing = f"its {kind}s are {', '.join(known)}" if known else f"it has no {kind}s"
                raise UsageError(
                    f"'{self._signature.name}' has no {kind} called '{name}'",
                    hint=suggest(str(name), known) or listing,
                )

    def _buffers(self, out: Mapping[str, object]) -> dict[str, Array]:
        _check_mapping("out", out, "output names to arrays")
        self._check_names("output", out, self._writable)
        buffers: dict[str, Array] = {}
        for name, given in out.items():
            buffer = view_of(self._tensors[name], given, to_write=True)
            flags = buffer.flags
            if not flags.writeable:
                raise UsageError(f"the buffer for '{name}' is read-only")
            if not flags.c_contiguous and overlaps_itself(buffer):
                raise UsageError(f"the buffer for '{name}' has elements that share memory")
            for other, earlier in buffers.items():
                if np.shares_memory(buffer, earlier):
                    raise UsageError(f"the buffers for '{other}' and '{name}' overlap")
            buffers[name] = buffer
        return buffers

    def _stated(self, sizes: Mapping[str, Any]) -> tuple[tuple[str, int], ...]:
        _check_mapping("sizes", sizes, "size names to integers")
        self._check_names("symbolic size", sizes, self._signature.sizes)
        for name, value in sizes.items():
            if not isinstance(value, int | np.integer) or isinstance(value, bool):
                raise UsageError(f"the size '{name}' must be an integer, but it is {value!r}")
        return tuple([(name, operator.index(value)) for name, value in sizes.items()])


def _check_mapping(keyword: str, given: object, contents: str) -> None:
    if not isinstance(given, (dict, Mapping)):
        raise UsageError(f"{keyword}= must map {contents}, but it is of type {type(given).__name__}")


def _overlaps_any(buffer: Array, arrays: Collection[Array]) -> bool:
    return any(map(np.may_share_memory, repeat(buffer), arrays))
