"""The Python interface: load a program, then compile it to a kernel or emit it as text."""

from __future__ import annotations

import json
import numbers
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from sure_ir import limits
from sure_ir.arguments import Binder, numpy_dtype
from sure_ir.diagnostics import Source, SureError, UsageError, suggest, unforeseen
from sure_ir.dialects.signature import Signature
from sure_ir.driver import backends, loading
from sure_ir.driver.isolation import isolated
from sure_ir.lang.files import read_source, text_source
from sure_ir.locks import delaying_forks

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from sure_ir.dialects.model import Function


def load(
    path: str | os.PathLike[str],
    params: Mapping[str, float] | None = None,
    dtype: str | None = None,
    symbolic: Iterable[str] = (),
    *,
    name: str | None = None,
    format: str | None = None,
) -> Program:
    """Read and check a `.sure` file, or a `.mlir` file with a function of `sure.system` ops.

    `params` replaces the values of parameters and `dtype` the program's element type. The sizes named in
    `symbolic` stay open until the kernel is called.
    """
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise UsageError(f"expected the path of a file, not {path!r}")
    if "\n" in os.fsdecode(path) and not os.path.exists(path):
        raise UsageError("load takes the path of a file", hint="for the text of a program, use sure_ir.parse")
    source = read_source(os.fsdecode(path))
    format = format or ("mlir" if source.name.lower().endswith(".mlir") else "sure")
    return Program._read(source, _reading(format, name, params, dtype, symbolic))


def parse(
    text: str,
    params: Mapping[str, float] | None = None,
    dtype: str | None = None,
    symbolic: Iterable[str] = (),
    *,
    name: str | None = None,
    format: str = "sure",
) -> Program:
    """Like `load`, for text. `format="mlir"` reads MLIR."""
    if not isinstance(text, str):
        raise UsageError(f"expected the text of a program as a str, not {type(text).__name__}")
    if re.fullmatch(r".*\w\.(sure|mlir)", text):
        raise UsageError("parse takes the text of a program", hint="for a file, use sure_ir.load")
    return Program._read(text_source(text, "<text>"), _reading(format, name, params, dtype, symbolic))


class Program:
    """Systems of equations that have passed their checks. `load` and `parse` make one from text."""

    def __init__(self, function: Function) -> None:
        """Check a function that was built or transformed as plain data."""
        from sure_ir.dialects.model import Function

        if not isinstance(function, Function):
            raise UsageError(
                f"expected a Function, not {type(function).__name__}", hint="use sure_ir.load for a file"
            )
        self.source = Source("<built>", "")
        self._reading: loading.Reading | None = None
        with self._reporting():
            _check(function)
        self.function = function

    @classmethod
    def _read(cls, source: Source, reading: loading.Reading) -> Program:
        from sure_ir.driver.records import check_once

        program = cls.__new__(cls)
        program.source, program._reading = source, reading
        with program._reporting():
            check_once(program._key, lambda: _check(program.function))
        return program

    @cached_property
    def function(self) -> Function:
        """The systems as plain data."""
        assert self._reading is not None
        return loading.read_program(self.source, self._reading)

    @cached_property
    def signature(self) -> Signature:
        """The names, element types and extents of what a kernel takes and gives."""
        return loading.exact_signature(self.function)

    @cached_property
    def _key(self) -> str:
        """All that the program's meaning and messages depend on."""
        if self._reading is None:
            return str(self.emit("mlir"))
        return json.dumps([self.source.name, self.source.text, asdict(self._reading)], sort_keys=True)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        limits.allow_deep_expressions()
        try:
            with delaying_forks(), self.source.quoting():
                yield
        except (SureError, Warning):
            raise
        except Exception as error:
            raise unforeseen(error) from error

    def compile(
        self,
        backend: str = "native",
        threads: int | None = None,
        fast_math: bool = False,
        *,
        target: str | None = None,
        cores: int | None = None,
        tune: bool | float = False,
        **array: Any,
    ) -> Kernel:
        """A kernel for `native` code, the `reference` evaluator or the Trainium simulator, `nki-sim`.

        Native code uses all cores unless `threads` says otherwise, and gives the reference's bits unless
        `fast_math` is set. `target` and `cores` say what `nki-sim` simulates. With `tune`, native code is
        the fastest of the candidates that can be timed in 30 seconds, or in as many as `tune` gives.

        `rtl` simulates the Verilog of a processor array. It takes the options of `array`, a `simulator`, and
        `stall`, the percentage of cycles in which each stream pauses.
        """
        _check_choice("backend", backend, backends.BACKENDS)
        threads, cores = _count("threads", threads), _count("cores", cores)
        if not isinstance(fast_math, int | np.bool_):
            raise UsageError(f"fast_math must be True or False, not {fast_math!r}")
        if backend != "nki-sim" and (target is not None or cores is not None):
            raise UsageError(
                f"the {backend} backend takes no target and no cores", hint="they are for nki-sim"
            )
        if not isinstance(tune, int | float) or not 0 <= tune < float("inf"):
            raise UsageError(f"tune must be True, False or a number of seconds, not {tune!r}")
        if tune and backend != "native":
            raise UsageError(f"the {backend} backend cannot be tuned", hint="tuning is for native code")
        seconds = backends.TUNING_SECONDS if tune is True else float(tune)
        if array and backend != "rtl":
            hint = "the options of an array are for the rtl backend"
            raise UsageError(f"the {backend} backend has no option '{min(array)}'", hint=hint)
        options = {"target": target, "cores": cores, "tune": tune, **array}
        remake = partial(self.compile, backend, threads, fast_math, **options)
        with self._reporting():
            if backend == "rtl":
                from sure_ir.driver.hardware import RtlRun

                rtl = RtlRun(self.function, {key: _plain(option) for key, option in array.items()})
                kernel = Kernel(self.signature, self._reporting()(rtl), self.constants, remake)
                kernel.cycles = rtl.cycles
                return kernel
            if backend == "native":
                signature, run = backends.native(
                    self._key, lambda: self.function, bool(fast_math), threads, seconds
                )
                return Kernel(signature, run, self.constants, remake)
            if backend == "reference":
                run = backends.reference(self.function)
            else:
                target = "trn2" if target is None else target
                run = backends.simulated(self.function, target, cores or 1, bool(fast_math))
            # These two find faults of the program as they run.
            return Kernel(self.signature, self._reporting()(run), self.constants, remake)

    @property
    def constants(self) -> dict[str, NDArray[Any]]:
        """The inputs whose values the program holds, such as a model's weights. They are not copied.

        Kernels fill them in. Emitted code takes them after the other inputs, in this order.
        """
        if self._reading is not None and self._reading.format == "sure":
            return {}
        return {
            tensor.name: np.frombuffer(
                self.function.constants[tensor.name], numpy_dtype(tensor.element)
            ).reshape([extent.constant for extent in tensor.extents])
            for tensor in (self.function.tensors[name] for name in self.function.constants)
        }

    @overload
    def emit(self, format: Literal["object"], *, name: str | None = None, **options: Any) -> bytes: ...

    @overload
    def emit(self, format: str = "mlir", *, name: str | None = None, **options: Any) -> str: ...

    def emit(self, format: str = "mlir", *, name: str | None = None, **options: Any) -> str | bytes:
        """The program as `mlir`, `affine`, `scf`, `linalg`, `sure`, `llvm`, `object`, `c-header` or `nki`.

        As a processor array it is `hw`, `verilog` or a `testbench`.

        `name` renames the function. The options are those of the pass that lowers to that format, such as
        `tile=(32, 32, 32)`, `fast_math=True` or `target="trn3"`.
        """
        with self._reporting():
            from sure_ir.driver import emitting

            _check_choice("format", format, emitting.LOWERINGS)
            if name is not None:
                loading.check_name(name)
            function = self.function if name is None else replace(self.function, name=name)
            plain = {key: _plain(option) for key, option in options.items()}
            return isolated(partial(emitting.emit_function, function, format, plain))

    def explain(self, target: str = "host", fast_math: bool = False) -> str:
        """A table of the stages: source lines, structure, method, tile, buffers and modelled time.

        `target` is `host`, `avx2`, `avx512`, `neon`, `trn2` or `trn3`.
        """
        with self._reporting():
            from sure_ir.driver.explain import explain

            return isolated(partial(explain, self.function, target, bool(fast_math)))

    def array(self, **options: Any) -> dict[str, Any]:
        """The report of a processor array, as `sure-run --json` gives it.

        The options are those of `--map-to-array`, such as `projection=(0, 0, 1)` and `size=(16, 16)`.
        """
        with self._reporting():
            from sure_ir.driver.hardware import array_report, array_request

            request = array_request({key: _plain(option) for key, option in options.items()}, "an array")
            return isolated(partial(array_report, self.function, request))

    def gradient(self, wrt: str | Iterable[str] | None = None, *, with_outputs: bool = False) -> Program:
        """The reverse-mode program: it takes the inputs, then `dY` for each float output `Y`, and gives `dA`
        for each input `A` in `wrt`, which by default is every float input.

        With `with_outputs` it takes each `Y` too, after all `dY`, and need not compute those again.
        """
        with self._reporting():
            from sure_ir.passes.differentiate import gradient

            names = None if wrt is None else _names("wrt", wrt)
            function = replace(self.function, name=f"{self.function.name}_gradient")
            program = Program(gradient(function, names, bool(with_outputs)))
        program.source = self.source
        return program

    def __repr__(self) -> str:
        return f"<Program {_spell(self.signature)}>"


class Kernel:
    """A compiled program. Any number of threads may call it at once."""

    def __init__(
        self,
        signature: Signature,
        run: backends.Run,
        constants: Mapping[str, NDArray[Any]],
        remake: Callable[[], Kernel],
    ) -> None:
        self.signature = signature
        self._constants = constants
        self._bind = Binder(signature).bind
        self._run = run
        self._remake = remake
        self.cycles: list[int] = []
        """For the rtl backend, the simulated cycles of each system's array in the latest call."""

    def __reduce__(self) -> tuple[Callable[[], Kernel], tuple[()]]:
        """Another process compiles the program again, for its own processor."""
        return self._remake, ()

    def __call__(
        self,
        /,
        *positional: Any,
        out: Mapping[str, Any] | None = None,
        sizes: Mapping[str, int] | None = None,
        **arrays: Any,
    ) -> dict[str, NDArray[Any]]:
        """Take the inputs by name, in order, or as one mapping, and give the outputs by name.

        `out` has buffers to write outputs into, and `sizes` the symbolic sizes that no shape shows.
        """
        if positional or self._constants:
            arrays = {**self._constants, **self._by_name(positional, arrays)}
        call = self._bind(arrays, out, sizes)
        self._run(call)
        return call.results()

    def _by_name(self, positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        names = [tensor.name for tensor in self.signature.inputs if tensor.name not in self._constants]
        names += self.signature.updated
        if len(positional) == 1 and isinstance(positional[0], Mapping):
            arrays = dict(positional[0])
        elif len(positional) <= len(names):
            arrays = dict(zip(names, positional, strict=False))
        else:
            raise UsageError(f"{_spell(self.signature)} takes {len(names)} arrays, not {len(positional)}")
        if twice := arrays.keys() & named.keys():
            raise UsageError(f"the input '{min(twice)}' is given twice")
        return arrays | named

    def __repr__(self) -> str:
        return f"<Kernel {_spell(self.signature)}>"


def _check(function: Function) -> None:
    isolated(lambda: loading.checked(function).name)


def _spell(signature: Signature) -> str:
    inputs, outputs = (
        ", ".join(f"{t.name}: {t.element}[{', '.join(map(str, t.extents))}]" for t in tensors)
        for tensors in (signature.inputs, signature.outputs)
    )
    return f"{signature.name}({inputs}) -> ({outputs})"


def _reading(
    format: str, name: str | None, params: object, dtype: object, symbolic: object
) -> loading.Reading:
    params = {} if params is None else params
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise UsageError(f"params must map names to numbers, as in {{'N': 64}}, not {params!r}")
    if dtype is not None and not isinstance(dtype, str):
        raise UsageError(f"dtype must be a name such as 'f32', not {dtype!r}")
    names = () if symbolic is None else _names("symbolic", symbolic)
    return loading.Reading(format, name, {key: _number(key, v) for key, v in params.items()}, dtype, names)


def _names(what: str, given: object) -> tuple[str, ...]:
    listed = [part.strip() for part in given.split(",")] if isinstance(given, str) else given
    names = tuple(listed) if isinstance(listed, Iterable) else (listed,)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{what} must list names, as in ['N', 'M'], not {given!r}")
    return names


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise UsageError(f"the parameter '{name}' must be a number, not {value!r}")
    if not isinstance(value, numbers.Integral):
        return float(value)
    if int(value).bit_length() > sys.float_info.max_exp:
        raise UsageError(f"the parameter '{name}' is too large for any element type")
    return int(value)


def _plain(option: object) -> object:
    """NumPy's numbers and arrays as Python's. An empty list is no option."""
    if isinstance(option, np.ndarray | np.generic):
        option = option.tolist()
    if isinstance(option, Mapping):
        return ",".join(f"{key}:{value}" for key, value in option.items())
    return (tuple(map(_plain, option)) or None) if isinstance(option, list | tuple | range) else option


def _count(name: str, value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise UsageError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)


def _check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = suggest(str(value), choices) or f"use one of {', '.join(choices)}"
        raise UsageError(f"unknown {what} {value!r}", hint=hint)
