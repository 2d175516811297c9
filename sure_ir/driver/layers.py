"""Runs a long function, such as a whole model, as a sequence of kernels.

The function is cut into layers. Each is compiled by itself, so the time grows in line with their number, and
layers that differ only in the names of their tensors share their code.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from sure_ir.arguments import Call, numpy_dtype
from sure_ir.arguments.arrays import Array, new_array
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Function, System
from sure_ir.dialects.sure import build_module
from sure_ir.dialects.sure.renaming import with_tensor_names
from sure_ir.dialects.text import new_context, print_mlir

Run = Callable[[Call], None]
LONGEST_KERNEL = 24
"""In systems. A function of no more is compiled whole, so that any of its systems may be fused."""
_QUIET_SECONDS = 3.0


@dataclass(frozen=True)
class Layer:
    function: Function
    """With names that depend only on its structure."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """What the whole function calls the tensors that this takes and gives."""


def layers_of(function: Function) -> list[Layer]:
    runs = list(_runs(function))
    first: dict[str, int] = {}
    last: dict[str, int] = {}
    for position, systems in enumerate(runs):
        for name in (name for system in systems for name in system.tensors):
            first[name], last[name] = first.get(name, position), position
    shared = {*function.inputs, *function.outputs, *(name for name in first if first[name] < last[name])}
    return [_layer(systems, shared, function.symbols) for systems in runs]


def _runs(function: Function) -> Iterator[list[System]]:
    """A layer ends with a system that reads a matrix of weights. What prepares its operands comes first."""
    weights = {name for name in function.inputs if len(function.tensors[name].extents) > 1}
    systems: list[System] = []
    for system in function.systems:
        systems.append(system)
        is_contraction = not system.is_lean or any(
            isinstance(node, ex.Reduce) for node in ex.walk(*(d.body for d in system.definitions))
        )
        if len(systems) == LONGEST_KERNEL or (is_contraction and not weights.isdisjoint(system.tensors)):
            yield systems
            systems = []
    if systems:
        yield systems


def _layer(systems: Sequence[System], shared: set[str], symbols: tuple[str, ...]) -> Layer:
    used = dict.fromkeys(name for system in systems for name in system.tensors)
    taken = {name for system in systems for name in (*system.variables, *system.parameters, *system.indices)}
    fresh = (name for n in range(len(used) + len(taken)) if (name := f"T{n}") not in taken)
    names = dict(zip(used, fresh, strict=False))
    written = {tensor.name for system in systems for tensor in system.outputs}
    inputs = tuple(name for name in used if name not in written)
    outputs = tuple(name for name in used if name in written and name in shared)
    renamed = tuple(with_tensor_names(replace(system, data={}), names, None) for system in systems)
    given, made = (tuple(names[name] for name in each) for each in (inputs, outputs))
    return Layer(Function("layer", renamed, given, made, symbols), inputs, outputs)


def compile_layers(function: Function, compile_one: Callable[[str, Function, int], Run]) -> Run:
    """`compile_one` takes a layer's text, the layer, and how many distinct layers there are."""
    layers, context = layers_of(function), new_context()
    texts = [print_mlir(build_module(layer.function), context) for layer in layers]
    distinct = {text: layer.function for text, layer in zip(texts, layers, strict=True)}
    runs: dict[str, Run] = {}
    start = reported = time.monotonic()
    for text, layer in distinct.items():
        runs[text] = compile_one(text, layer, len(distinct))
        now = time.monotonic()
        if now - reported > _QUIET_SECONDS or (len(runs) == len(distinct) and reported > start):
            reported = now
            count = f"{len(runs)} of the {len(distinct)} distinct layers among {len(layers)}"
            print(f"sure-ir: '{function.name}': compiled {count} in {now - start:.0f} s", file=sys.stderr)
    return _Sequence(function, layers, [runs[text] for text in texts])


class _Sequence:
    def __init__(self, function: Function, layers: Sequence[Layer], runs: Sequence[Run]) -> None:
        self._steps = [(layer.inputs, layer.outputs, run) for layer, run in zip(layers, runs, strict=True)]
        passed = {*function.inputs, *function.outputs}
        self._between = {
            name: function.tensors[name]
            for layer in layers
            for name in (*layer.inputs, *layer.outputs)
            if name not in passed
        }
        self._idle: list[tuple[Mapping[str, int], dict[str, Array]]] = []
        """Buffers from earlier calls, with their sizes. Each running call has its own."""

    def __call__(self, call: Call) -> None:
        try:
            sizes, buffers = self._idle.pop()
        except IndexError:
            sizes, buffers = call.sizes, self._buffers(call.sizes)
        buffers = buffers if sizes == call.sizes else self._buffers(call.sizes)
        arrays = buffers | call.inputs | call.outputs
        for inputs, outputs, run in self._steps:
            run(Call({n: arrays[n] for n in inputs}, {n: arrays[n] for n in outputs}, call.sizes, {}))
        self._idle.append((call.sizes, buffers))

    def _buffers(self, sizes: Mapping[str, int]) -> dict[str, Array]:
        """Tensors share memory once no later layer needs them, which also keeps it in the cache."""
        last = {name: n for n, (inputs, outputs, _) in enumerate(self._steps) for name in (*inputs, *outputs)}
        free: list[Array] = []
        blocks: dict[str, Array] = {}
        buffers: dict[str, Array] = {}
        for position, (inputs, outputs, _) in enumerate(self._steps):
            own = [name for name in (*inputs, *outputs) if name in self._between]
            for tensor in (self._between[name] for name in own if name not in buffers):
                shape = tuple(max(0, extent.evaluate(sizes)) for extent in tensor.extents)
                needed = prod(shape) * ex.ELEMENT_BYTES[tensor.element]
                fit = next((n for n in reversed(range(len(free))) if free[n].size >= needed), None)
                block = (
                    new_array(tensor.name, (needed,), np.dtype(np.uint8)) if fit is None else free.pop(fit)
                )
                blocks[tensor.name] = block
                buffers[tensor.name] = block[:needed].view(numpy_dtype(tensor.element)).reshape(shape)
            free += [blocks[name] for name in own if last[name] == position]
        return buffers
