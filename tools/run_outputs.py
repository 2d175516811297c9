"""The file that `--output` writes, in the format that its name says."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Mapping

import numpy as np

from sure_ir.arguments.arrays import Array, numpy_dtype
from sure_ir.diagnostics import UsageError
from sure_ir.dialects.signature import Signature
from sure_ir.tools.destinations import suffix_of

# The last two say nothing of a format. lit's `%t` ends in .tmp.
_ARCHIVES = (".npz", ".zip", "", ".tmp")


def check_format(path: str, signature: Signature) -> None:
    suffix, outputs = suffix_of(path), signature.outputs
    hint = f"name the file {os.path.splitext(path)[0]}.npz"
    if suffix in _ARCHIVES:
        return
    if suffix not in (".npy", ".csv"):
        raise UsageError(f"--output writes .npz, .npy or .csv, not a {suffix} file", hint=hint)
    if len(outputs) != 1:
        raise UsageError(f"a {suffix} file holds one array, not {len(outputs)}", hint=hint)
    if suffix == ".csv" and (rank := len(outputs[0].extents)) > 2:
        raise UsageError(f"a .csv file holds a table, but '{outputs[0].name}' has {rank} axes", hint=hint)


def saved_outputs(outputs: Mapping[str, Array], path: str) -> bytes:
    """NumPy has no bf16, so that is widened to f32."""
    portable = {n: a.astype(np.float32) if a.dtype == numpy_dtype("bf16") else a for n, a in outputs.items()}
    content, suffix = io.BytesIO(), suffix_of(path)
    if suffix == ".npy":
        (only,) = portable.values()
        np.save(content, only)
    elif suffix == ".csv":
        (table,) = portable.values()
        numbers = table.astype(np.uint8) if table.dtype == bool else table
        np.savetxt(content, np.atleast_1d(numbers).astype(str), fmt="%s", delimiter=",")
    else:
        # numpy.savez takes the names as keywords, so it could not save a tensor called "file".
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in portable.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    return content.getvalue()
