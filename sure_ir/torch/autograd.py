"""A program as a differentiable function of tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from sure_ir.api import Kernel, Program
from sure_ir.arguments.sizes import shape_of, solve_sizes
from sure_ir.diagnostics import UsageError
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.expressions import is_float
from sure_ir.torch.tensors import DTYPES, is_plain, to_array, to_tensor

Tensors = tuple[torch.Tensor, ...]


def function(program: Program, **compile_options: Any) -> Callable[..., Any]:
    """A function from the program's inputs, in order or by name, to its output, or a tuple of them.

    Its backward pass is `program.gradient`, compiled on first use for the inputs that need it. The options
    are those of `Program.compile`.
    """
    if not isinstance(program, Program):
        raise UsageError(
            f"expected a Program, not {type(program).__name__}", hint="use sure_ir.load or parse"
        )
    signature = program.signature
    names = [*(t.name for t in signature.inputs if t.name not in program.constants), *signature.updated]
    forward = _Runner(program, compile_options)

    @cache
    def backward(wrt: tuple[str, ...], with_outputs: bool) -> _Runner:
        return _Runner(program.gradient(wrt, with_outputs=with_outputs), compile_options)

    class Differentiable(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: torch.Tensor) -> Tensors:
            ctx.save_for_backward(*inputs)
            outputs = forward(inputs)
            # Saving these in the usual way would forbid the caller to change them in place.
            is_needed = any(ctx.needs_input_grad)
            ctx.outputs = [y.detach() for y in outputs if is_needed and y.is_floating_point()]
            return outputs

        @staticmethod
        @once_differentiable
        def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            wrt = tuple(
                name for name, is_needed in zip(names, ctx.needs_input_grad, strict=True) if is_needed
            )
            real = [seed for seed, y in zip(seeds, signature.outputs, strict=True) if is_float(y.element)]
            outputs = [] if any(y._version for y in ctx.outputs) else ctx.outputs
            run = backward(wrt, bool(outputs))
            gradients = dict(zip(wrt, run([*ctx.saved_tensors, *real, *outputs]), strict=True))
            return tuple(map(gradients.get, names))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def call(*positional: torch.Tensor, **named: torch.Tensor) -> Any:
        given = dict(zip(names, positional, strict=False))
        if len(positional) + len(named) != len(names) or given.keys() | named.keys() != set(names):
            raise UsageError(f"'{signature.name}' takes the tensors {', '.join(names)}, each once")
        for name, tensor in (given := given | named).items():
            if not (isinstance(tensor, torch.Tensor) and is_plain(tensor)):
                raise UsageError(f"'{name}' must be a dense real tensor on the CPU")
        outputs = Differentiable.apply(*(given[name] for name in names))  # type: ignore[no-untyped-call]
        return outputs[0] if len(outputs) == 1 else outputs

    return call  # type: ignore[no-any-return]


class _Runner:
    def __init__(self, program: Program, options: Mapping[str, Any]) -> None:
        self._program, self._kernel = program, program.compile(**options)

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Tensors:
        arrays = [to_array(tensor) for tensor in inputs]
        if all(array.size for array in arrays) or not (sizes := self._sizes_if_empty(arrays)):
            return _run(self._kernel, arrays)
        outputs = self._program.signature.outputs
        if not any(all(shape_of(tensor, sizes)) for tensor in outputs):
            return tuple(torch.empty(shape_of(t, sizes), dtype=DTYPES[t.element]) for t in outputs)
        # A kernel's sizes are at least 1. Some output is not empty, so the equations must say what it is.
        return _run(Program(self._program.function.specialized(sizes)).compile("reference"), arrays)

    def _sizes_if_empty(self, arrays: Sequence[Any]) -> dict[str, int] | None:
        """All the sizes, if one of them is 0."""
        signature, held = self._program.signature, self._program.constants
        tensors = [t for t in signature.inputs if t.name not in held]
        tensors += [t for t in signature.outputs if t.name in signature.updated]
        given = [(tensor, array.shape) for tensor, array in zip(tensors, arrays, strict=True)]
        lengths = (pair for tensor, shape in given for pair in zip(tensor.extents, shape, strict=False))
        zeros = {extent.name: Affine() for extent, length in lengths if extent.name and not length}
        if not zeros:
            return None
        rest = replace(signature, sizes=tuple(name for name in signature.sizes if name not in zeros))
        given = [
            (replace(t, extents=tuple(e.substitute(zeros) for e in t.extents)), shape) for t, shape in given
        ]
        return solve_sizes(rest, given, {}) | dict.fromkeys(zeros, 0)


def _run(kernel: Kernel, arrays: Sequence[Any]) -> Tensors:
    return tuple(map(to_tensor, kernel(*arrays).values()))
