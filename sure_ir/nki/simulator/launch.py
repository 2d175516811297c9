"""Running a kernel's text on one or two cores, from its arguments to its results."""

from __future__ import annotations
import __future__

import ast
import inspect
import traceback
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import chain, repeat
from threading import Thread
from types import CodeType
from typing import Any

import numpy as np

from sure_ir.diagnostics import Location, Source, SureError, UsageError, suggest
from sure_ir.machines.trainium import check_cores, trainium_target
from sure_ir.nki.simulator.allocation import peak_bytes
from sure_ir.nki.simulator.core import Core, Device, running
from sure_ir.nki.simulator.dtypes import dtype_of
from sure_ir.nki.simulator.enums import PSUM, SBUF, SHARED_HBM, region_name
from sure_ir.nki.simulator.memory import read_bits
from sure_ir.nki.simulator.modules import Kernel, private_builtins
from sure_ir.nki.simulator.phases import BEGIN_STAGE, mark_stages
from sure_ir.nki.simulator.scalars import shape_of
from sure_ir.nki.simulator.storage import Storage
from sure_ir.nki.simulator.subset import check_subset, declare_fields
from sure_ir.nki.simulator.tensor import Tensor, whole


@dataclass(frozen=True)
class Outcome:
    result: Any  # None unless values were computed
    cores: list[Core]
    sbuf_peak_bytes: int
    psum_peak_bytes: int


def launch(
    text: str, name: str, arguments: Sequence[object], target: str, cores: int, computes: bool
) -> Outcome:
    check_cores(cores)
    if not isinstance(text, str):
        raise UsageError(f"source must be the text of the kernel, not a {type(text).__name__}")
    if not isinstance(name, str):
        raise UsageError(f"the kernel's name must be text, not a {type(name).__name__}")
    device = Device(Source(f"<{name}>", text), trainium_target(target), cores, computes)
    with device.source.quoting():
        code = _compile(device.source, name)
        units = [Core(device, rank) for rank in range(cores)]
        kernels = [copy_context().run(_define, core, code, name) for core in units]
        returned = _run_all(units, kernels, _bind(device, kernels[0], arguments))
        place = device.location(_last_line(kernels[0].function.__code__))
        _check_agreement(units, returned, place)
        sbuf, psum = (max(peak_bytes(core, region) for core in units) for region in (SBUF, PSUM))
        return Outcome(_results(units[0], returned[0], place), units, sbuf, psum)


def _compile(source: Source, name: str) -> CodeType:
    try:
        module = ast.parse(source.text, source.name)
        check_subset(module, name, source.name)
        mark_stages(module, source.text)
        declare_fields(module)
        # The NKI compiler ignores annotations, and published kernels have some that name nothing.
        lazy_annotations = __future__.annotations.compiler_flag
        code: CodeType = compile(module, source.name, "exec", lazy_annotations, dont_inherit=True, optimize=0)
    except SyntaxError as error:
        raise SureError(error.msg, Location(source.name, error.lineno or 1, error.offset or 1)) from None
    except ValueError as error:
        raise SureError(f"the kernel is not Python text: {error}") from None
    return code


def _define(core: Core, code: CodeType, name: str) -> Kernel:
    """Execute the module. Each core has its own, as each is compiled separately."""
    running.set(core)
    # `dataclasses` looks a class's module up by this name, so it has to be that of a real one.
    namespace: dict[str, object] = {"__name__": __name__, "__builtins__": private_builtins(core.target)}
    namespace[BEGIN_STAGE] = core.tally.begin_stage
    try:
        exec(code, namespace)
    except (Exception, SystemExit) as error:
        raise _located(core.device, error) from None
    kernel = namespace.get(name)
    if inspect.isfunction(kernel):
        raise SureError(f"'{name}' lacks @nki.jit", core.device.location(kernel.__code__.co_firstlineno))
    if not isinstance(kernel, Kernel):
        kernels = [key for key, value in namespace.items() if isinstance(value, Kernel)]
        hint = suggest(name, kernels) or f"its kernels are: {', '.join(kernels) or 'none'}"
        raise UsageError(f"the source has no kernel '{name}'", hint=hint)
    return kernel


def _bind(device: Device, kernel: Kernel, arguments: Sequence[object]) -> list[object]:
    signature = inspect.signature(kernel.function)
    place = device.location(kernel.function.__code__.co_firstlineno)
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise UsageError(f"the kernel takes ({', '.join(signature.parameters)}): {error}", place) from None
    bound = []
    for name, value in zip(chain(signature.parameters, repeat("argument")), arguments, strict=False):
        try:
            bound.append(_argument(device, name, value))
        except SureError as error:
            raise UsageError(
                f"argument '{name}': {error.diagnostic.message}", place, error.diagnostic.hint
            ) from None
    return bound


def _argument(device: Device, name: str, value: Any) -> object:
    if isinstance(value, list):
        raise SureError("a kernel cannot take a list", hint="pass a tuple, or a NumPy array for a tensor")
    if type(value) is tuple:
        return tuple(_argument(device, f"{name}[{place}]", each) for place, each in enumerate(value))
    if isinstance(value, int) and not -(2**31) <= value < 2**31:
        raise SureError(f"{value} does not fit in 32 bits")
    if isinstance(value, np.generic):
        return _argument(device, name, value.item())
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return value
    storage = Storage(shape_of(tuple(value.shape)), dtype_of(value.dtype), SHARED_HBM, name, 1)
    storage.is_input = True
    if device.computes:
        try:
            storage.data = np.ascontiguousarray(value, storage.dtype.host).reshape(-1).view(np.uint8)
        except (TypeError, ValueError, RuntimeError):
            raise SureError(
                f"NumPy cannot read this {type(value).__name__}", hint="pass a NumPy array"
            ) from None
    return whole(storage)


def _run_all(cores: list[Core], kernels: list[Kernel], arguments: list[object]) -> list[object]:
    returned: list[object] = [None] * len(cores)
    errors: list[SureError] = []  # a second error is only a consequence of the first

    def run(core: Core) -> None:
        running.set(core)
        core.device.turns.begin(core.rank)
        try:
            if not errors:
                with np.errstate(all="ignore"):
                    returned[core.rank] = kernels[core.rank].function(*arguments)
                core.tally.close_segment()
        except (Exception, SystemExit) as error:
            errors.append(_located(core.device, error))
        except KeyboardInterrupt:
            errors.append(SureError("interrupted"))
            raise
        finally:
            core.device.turns.end(core.rank)

    threads = [Thread(target=copy_context().run, args=(run, core), daemon=True) for core in cores[1:]]
    for thread in threads:
        thread.start()
    copy_context().run(run, cores[0])
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return returned


def _located(device: Device, error: BaseException) -> SureError:
    """An exception from inside the kernel, as an error at the innermost line of the kernel's own text."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [depth for depth, frame in enumerate(frames) if frame.filename == device.source.name]
    if not isinstance(error, SureError):
        error = SureError(f"the kernel raised {type(error).__name__}: {error}".removesuffix(": "))
    elif error.diagnostic.location is None and own:
        callee = frames[own[-1] + 1].name if own[-1] + 1 < len(frames) else "_"
        if not callee.startswith(("_", "import", "function")):
            error = SureError(f"{callee}: {error.diagnostic.message}", hint=error.diagnostic.hint)
    if error.diagnostic.location is None and own:
        frame = frames[own[-1]]
        location = Location(frame.filename, frame.lineno or 1, (frame.colno or 0) + 1)
        error.diagnostic = replace(error.diagnostic, location=location)
    return error


def _last_line(code: CodeType) -> int:
    return max(line or 0 for _, _, line in code.co_lines())


def _listed(returned: object) -> list[object]:
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def _check_agreement(cores: list[Core], returned: list[object], place: Location) -> None:
    for value in chain.from_iterable(map(_listed, returned)):
        if not isinstance(value, Tensor) or value.is_indirect():
            raise SureError(f"a kernel returns a tensor or a tuple of tensors, not {value!r}", place)
        if value.buffer is not SHARED_HBM:
            raise SureError(
                f"a returned tensor must be in shared HBM, but this one is in {region_name(value.buffer)}",
                place,
                hint="make it with buffer=nl.shared_hbm",
            )
    views = [
        [(v.storage, v.offset, v.shape) for v in _listed(each) if isinstance(v, Tensor)] for each in returned
    ]
    if views[0] != views[-1] or cores[0].shared_count != cores[-1].shared_count:
        raise SureError("both cores must make, and return, the same shared tensors", place)
    if cores[0].device_trips != cores[-1].device_trips:
        raise SureError("both cores must run the same device loops, and each as often", place)


def _results(core: Core, returned: Any, place: Location) -> Any:
    if not core.computes:
        return None
    if isinstance(returned, Tensor):
        return _result(core, returned, "the result", place)
    return tuple(_result(core, each, f"result {number}", place) for number, each in enumerate(returned))


def _result(core: Core, tensor: Tensor, title: str, place: Location) -> Any:
    tensor.storage.accesses = None  # both cores have ended
    values = read_bits(core, tensor)
    if values.poison is not None:
        position = int(np.argmax(values.poison != 0))
        index = [int(i) for i in np.unravel_index(position, tensor.shape)]
        error = core.device.undefined(f"element {index} of {title}", int(values.poison.flat[position]))
        error.diagnostic = replace(error.diagnostic, location=error.diagnostic.location or place)
        raise error
    return values.data.reshape(tensor.shape).copy()
