"""The inputs of a run: from NumPy files, random numbers or the program's `data`."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from sure_ir.arguments.arrays import Array, new_array, numpy_dtype
from sure_ir.arguments.sizes import shape_of
from sure_ir.diagnostics import Location, SureError, UsageError, suggest, warn
from sure_ir.dialects.expressions import Lookup, integer_range, is_float, reads, walk
from sure_ir.dialects.model import Function
from sure_ir.dialects.signature import Signature, TensorSpec
from sure_ir.reference.numerics import converted
from sure_ir.tools.report.findings import Origin

_RANDOM_BATCH = 2**20
_RANDOM_INTEGERS = 9


class MissingInput(SureError):
    """Nothing gives an input its values."""


def readable_tensors(signature: Signature) -> dict[str, TensorSpec]:
    """The inputs, and the outputs whose initial values count."""
    updated = (tensor for tensor in signature.outputs if tensor.name in signature.updated)
    return {tensor.name: tensor for tensor in (*signature.inputs, *updated)}


def load_arrays(
    requests: Sequence[str], signature: Signature, constants: Collection[str]
) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays that `--input` names, in their tensors' types, and the file of each. A later one wins."""
    tensors = readable_tensors(signature)
    listing = f"the inputs are {', '.join(tensors)}" if tensors else "the program has no inputs"
    arrays, files, strays = {}, {}, []
    for request in requests:
        name, equals, path = request.partition("=")
        if not equals or (name not in tensors and os.path.exists(request)):
            name, path = "", request
        elif name not in tensors:
            raise UsageError(f"there is no input '{name}'", hint=suggest(name, tensors) or listing)
        with _opened(path) as found:
            if name or list(found) == [""]:
                keys = _one_key(found, path, name, list(tensors))
            else:
                keys = {key: key for key in found if key in tensors}
                strays += [(key, path) for key in found if key not in tensors]
            if not keys:
                raise UsageError(f"no array in '{path}' has the name of an input", hint=listing)
            for name, key in keys.items():
                arrays[name] = _as_element(_member(found, key, path), tensors[name], f"'{path}'")
                files[name] = path
    _check_strays(strays, [name for name in tensors if name not in arrays and name not in constants])
    return arrays, files


def _check_strays(strays: Sequence[tuple[str, str]], missing: Sequence[str]) -> None:
    """A key that matches nothing is harmless, unless it may be the mistyped name of a missing input."""
    for key, path in strays:
        if missing:
            raise UsageError(
                f"'{key}' in '{path}' is not an input, and no --input gives {', '.join(missing)}",
                hint=f"name the array {' or '.join(missing)}, or take it out of the file",
            )
        warn(f"'{key}' in '{path}' is not an input, so it is ignored")


@contextmanager
def _opened(path: str) -> Iterator[Mapping[str, Array]]:
    """The arrays of an archive are read only when asked for. The one array of an .npy file has no name."""
    with ExitStack() as files:
        with _reading(path, f"'{path}' is not a complete .npy or .npz file of numbers"):
            loaded = np.load(files.enter_context(open(path, "rb")), allow_pickle=False)
        yield {"": loaded} if isinstance(loaded, np.ndarray) else loaded


def _member(found: Mapping[str, Array], key: str, path: str) -> Array:
    with _reading(path, f"'{key}' in '{path}' is not a complete array of numbers"):
        return np.asarray(found[key])


@contextmanager
def _reading(path: str, problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read '{path}': {error.strerror or error}") from None
    # NumPy passes on whatever zipfile, zlib and its parser of headers raise.
    except Exception:
        hint = "write it with numpy.save or numpy.savez; pickled objects are never loaded"
        raise UsageError(problem, hint=hint) from None


def _one_key(found: Mapping[str, Array], path: str, name: str, inputs: list[str]) -> dict[str, str]:
    """The input that a request is for, with the key of its array."""
    if not name and len(inputs) != 1:
        raise UsageError(
            f"say which input '{path}' is", hint=f"write --input {next(iter(inputs), 'A')}={path}"
        )
    name, keys = name or inputs[0], list(found)
    if name not in keys and len(keys) != 1:
        raise UsageError(f"'{path}' has no array '{name}'", hint=suggest(name, keys))
    return {name: name if name in keys else keys[0]}


def _as_element(array: Array, tensor: TensorSpec, origin: str, location: Location | None = None) -> Array:
    if array.dtype == np.dtype("V2"):
        # This is how numpy.save records ml_dtypes' bfloat16.
        array = array.view(numpy_dtype("bf16")).astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"'{tensor.name}' needs real numbers, but {origin} holds {array.dtype}")
    with np.errstate(all="ignore"):
        result = np.asarray(converted(array, tensor.element))
    if not is_float(tensor.element) and not np.array_equal(result, array):
        misfit = array[result != array].flat[0]
        raise UsageError(
            f"'{tensor.name}' is of type {tensor.element}, but {origin} holds {misfit}", location
        )
    return result


def made_up_inputs(
    given: Collection[str],
    function: Function,
    signature: Signature,
    sizes: Mapping[str, int],
    seed: int | None,
) -> tuple[dict[str, Array], dict[str, Origin]]:
    """The inputs that are not `given`, and where each comes from."""
    inputs: dict[str, Array] = {}
    origins: dict[str, Origin] = {}
    for position, (name, tensor) in enumerate(readable_tensors(signature).items()):
        if name in given:
            continue
        array = inputs[name] = new_array(name, shape_of(tensor, sizes), numpy_dtype(tensor.element))
        if name in function.constants:
            inputs[name] = np.frombuffer(function.constants[name], array.dtype).reshape(array.shape)
            origins[name] = Origin("data")
        elif seed is not None:
            # A stream for each tensor, so that giving one with --input leaves the others as they were.
            random = np.random.default_rng([seed, position])
            _fill_at_random(array.reshape(-1), tensor.element, random, _integer_bounds(function, sizes))
            origins[name] = Origin("random")
        elif name in signature.updated and name not in function.data:
            array[...] = 0
            origins[name] = Origin("zeros")
        else:
            if array.size:
                array.reshape(-1)[:] = _data(function, tensor, array.shape)
            origins[name] = Origin("data")
    return inputs, origins


def _integer_bounds(function: Function, sizes: Mapping[str, int]) -> tuple[int, int]:
    """Small numbers. Where data serves as a subscript, they are in range of every table."""
    bodies = (d.body for system in function.specialized(sizes).systems for d in system.definitions)
    lookups = (node for node in walk(*bodies) if isinstance(node, Lookup) and node.fill is None)
    last = [max(0, lookup.extent.constant - 1) for lookup in lookups]
    return (0, min(_RANDOM_INTEGERS, *last)) if last else (-_RANDOM_INTEGERS, _RANDOM_INTEGERS)


def _fill_at_random(flat: Array, element: str, random: np.random.Generator, bounds: tuple[int, int]) -> None:
    for start in range(0, flat.size, _RANDOM_BATCH):
        part = flat[start : start + _RANDOM_BATCH]
        if not is_float(element):
            least, greatest = np.clip(integer_range(element), *bounds)
            part[:] = random.integers(least, greatest, len(part), endpoint=True)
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
