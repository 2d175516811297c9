"""The dialects, and the plain data that the `sure` ops spell out."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.ir import Dialect


def _sure() -> Dialect:
    from sure_ir.dialects.sure import Sure

    return Sure


def _stage() -> Dialect:
    from sure_ir.dialects.stage.program_op import StageDialect

    return StageDialect


def _tile() -> Dialect:
    from sure_ir.dialects.tile import Tile

    return Tile


def _array() -> Dialect:
    from sure_ir.dialects.array.ops import Array

    return Array


DIALECTS = {"sure": _sure, "stage": _stage, "tile": _tile, "array": _array}
"""Loaders, since the plain data must be usable without the cost of importing xDSL."""
