"""Refuses buffers that no machine could hold. Their size in bytes might not even fit in 64 bits."""

from __future__ import annotations

from collections.abc import Collection
from math import prod

from sure_ir import limits
from sure_ir.diagnostics import Location, SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.model import System


def check_size(
    name: str,
    element: str,
    extents: Collection[Affine],
    location: Location | None,
    hint: str = "use smaller sizes",
) -> None:
    """Symbolic sizes count as 1."""
    count = prod(max(0, extent.evaluate(dict.fromkeys(extent.names, 1))) for extent in extents)
    if (size := count * ex.ELEMENT_BYTES[element]) > limits.BUFFER_BYTES:
        raise SureError(
            f"'{name}' needs a buffer of {' x '.join(map(str, extents))} values, "
            f"{size // 2**30} GiB, and the limit is {limits.BUFFER_BYTES // 2**30} GiB",
            location,
            hint,
        )


def check_storage(system: System) -> None:
    """The buffers of a planned system's variables."""
    hint = "that many of its values wait to be read at once; use smaller sizes, or another index order"
    for storage in system.storage:
        definition = system.variables[storage.variable][-1]
        check_size(storage.variable, definition.body.type, storage.extents, definition.location, hint)
