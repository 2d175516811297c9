"""What a kernel takes and gives, as plain data that every back end shares."""

from __future__ import annotations

from dataclasses import dataclass

from sure_ir.dialects.affine import Affine


@dataclass(frozen=True)
class TensorSpec:
    """A row-major tensor. Its extents may use the symbolic sizes."""

    name: str
    element: str
    extents: tuple[Affine, ...]


@dataclass(frozen=True)
class Signature:
    """A kernel's arguments, in the order it takes them: inputs, outputs, symbolic sizes.

    `updated` names the outputs whose initial contents the kernel reads or keeps. Callers pass those like
    inputs, and they are copied, not modified, unless they are given as output buffers.
    """

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    sizes: tuple[str, ...]
    updated: tuple[str, ...] = ()

    @property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return self.inputs + self.outputs
