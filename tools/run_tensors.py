"""The arrays of a run: from NumPy files, random numbers or the program's `data`, and back to a file."""

from __future__ import annotations

import io
import math
import os
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from sure_ir.arguments.arrays import Array, new_array, numpy_dtype
from sure_ir.arguments.sizes import shape_of
from sure_ir.diagnostics import Location, SureError, UsageError, suggest, warn
from sure_ir.dialects.expressions import reads
from sure_ir.dialects.model import Function
from sure_ir.dialects.signature import Signature, TensorSpec
from sure_ir.reference.numerics import converted

_RANDOM_BATCH = 2**20
_RANDOM_INTEGERS = 9


class MissingInput(SureError):
    """Nothing gives an input its values."""


def readable_tensors(signature: Signature) -> dict[str, TensorSpec]:
    """The inputs, and the outputs whose initial values count."""
    updated = (tensor for tensor in signature.outputs if tensor.name in signature.updated)
    return {tensor.name: tensor for tensor in (*signature.inputs, *updated)}


def load_arrays(requests: Sequence[str], signature: Signature) -> dict[str, Array]:
    """The arrays that `--input` names, in their tensors' types. A later one replaces an earlier."""
    tensors = readable_tensors(signature)
    listing = f"the inputs are {', '.join(tensors)}" if tensors else "the program has no inputs"
    arrays = {}
    for request in requests:
        name, equals, path = request.partition("=")
        if not equals or (name not in tensors and os.path.exists(request)):
            name, path = "", request
        elif name not in tensors:
            raise UsageError(f"there is no input '{name}'", hint=suggest(name, tensors) or listing)
        found = _read_file(path)
        if name or "" in found:
            found = _one_array(found, path, name, list(tensors))
        if found.keys().isdisjoint(tensors):
            raise UsageError(f"no array in '{path}' has the name of an input", hint=listing)
        for key, array in found.items():
            if key in tensors:
                arrays[key] = _as_element(array, tensors[key], f"'{path}'")
            else:
                warn(f"'{key}' in '{path}' is not an input, so it is ignored", hint=suggest(key, tensors))
    return arrays


def _read_file(path: str) -> dict[str, Array]:
    """The one array of an .npy file has the empty name."""
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return (
                {"": loaded} if isinstance(loaded, np.ndarray) else {k: np.asarray(loaded[k]) for k in loaded}
            )
    except OSError as error:
        raise UsageError(f"cannot read '{path}': {error.strerror or error}") from None
    # NumPy passes on whatever zipfile, zlib and its parser of headers raise.
    except Exception:
        raise UsageError(
            f"'{path}' is not a complete .npy or .npz file of numbers",
            hint="write it with numpy.save or numpy.savez; pickled objects are never loaded",
        ) from None


def _one_array(found: dict[str, Array], path: str, name: str, inputs: list[str]) -> dict[str, Array]:
    if not name and len(inputs) != 1:
        raise UsageError(
            f"say which input '{path}' is", hint=f"write --input {next(iter(inputs), 'A')}={path}"
        )
    name = name or inputs[0]
    if name not in found and len(found) != 1:
        raise UsageError(f"'{path}' has no array '{name}'", hint=suggest(name, found))
    return {name: found[name] if name in found else next(iter(found.values()))}


def _as_element(array: Array, tensor: TensorSpec, origin: str, location: Location | None = None) -> Array:
    if array.dtype == np.dtype("V2"):
        # This is how numpy.save records ml_dtypes' bfloat16.
        array = array.view(numpy_dtype("bf16")).astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"'{tensor.name}' needs real numbers, but {origin} holds {array.dtype}")
    with np.errstate(all="ignore"):
        result = np.asarray(converted(array, tensor.element))
    if tensor.element == "i32" and not np.array_equal(result, array):
        misfit = array[result != array].flat[0]
        raise UsageError(f"'{tensor.name}' is of type i32, but {origin} holds {misfit}", location)
    return result


def complete_inputs(
    given: Mapping[str, Array],
    function: Function,
    signature: Signature,
    sizes: Mapping[str, int],
    seed: int | None,
) -> dict[str, Array]:
    inputs = dict(given)
    for position, (name, tensor) in enumerate(readable_tensors(signature).items()):
        if name in inputs:
            continue
        array = inputs[name] = new_array(name, shape_of(tensor, sizes), numpy_dtype(tensor.element))
        if seed is not None and name not in function.constants:
            # A stream for each tensor, so that giving one with --input leaves the others as they were.
            _fill_at_random(array.reshape(-1), tensor.element, np.random.default_rng([seed, position]))
        elif name in signature.updated and name not in function.data:
            array[...] = 0
        elif array.size:
            array.reshape(-1)[:] = _data(function, tensor, array.shape)
    return inputs


def _fill_at_random(flat: Array, element: str, random: np.random.Generator) -> None:
    for start in range(0, flat.size, _RANDOM_BATCH):
        part = flat[start : start + _RANDOM_BATCH]
        if element == "i32":
            part[:] = random.integers(-_RANDOM_INTEGERS, _RANDOM_INTEGERS, len(part), endpoint=True)
        else:
            part[:] = converted(random.standard_normal(len(part)), element)


def _data(function: Function, tensor: TensorSpec, shape: tuple[int, ...]) -> Array:
    name, values = tensor.name, function.data.get(tensor.name)
    definitions = (definition for system in function.systems for definition in system.definitions)
    location = next((d.location for d in definitions if any(r.source == name for r in reads(d.body))), None)
    hint = f"use --input {name}=FILE.npy or --random SEED"
    if values is None:
        raise MissingInput(
            f"the input '{name}' has no data", location, f"{hint}, or add 'data {name} = ...;'"
        )
    if len(values) not in (1, math.prod(shape)):
        extents = "".join(f"[{extent}]" for extent in shape)
        problem = f"{name}{extents} needs {math.prod(shape)} values, but its data has {len(values) or 1}"
        raise MissingInput(problem, location, hint)
    return _as_element(np.array(values), tensor, "its data", location)


def saved_outputs(outputs: Mapping[str, Array], path: str) -> bytes:
    """An .npz file, or an .npy one if `path` says so. NumPy has no bf16, so that is widened to f32."""
    portable = {n: a.astype(np.float32) if a.dtype == numpy_dtype("bf16") else a for n, a in outputs.items()}
    content = io.BytesIO()
    if path.endswith(".npy"):
        if len(portable) != 1:
            raise UsageError(f"an .npy file holds one array, not {len(portable)}", hint="use an .npz file")
        np.save(content, next(iter(portable.values())))
        return content.getvalue()
    # numpy.savez takes the names as keywords, so it could not save a tensor called "file".
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in portable.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return content.getvalue()
