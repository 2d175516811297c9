"""The ways to run a program. Each gives a function that fills the outputs of a call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from sure_ir.arguments import Call
from sure_ir.diagnostics import SureError
from sure_ir.dialects.signature import Signature
from sure_ir.driver.isolation import isolated

if TYPE_CHECKING:
    from sure_ir.dialects.model import Function

BACKENDS = ("native", "reference", "nki-sim", "rtl")
TUNING_SECONDS = 30.0
Run = Callable[[Call], None]


def native(
    key: str,
    function: Callable[[], Function],
    fast_math: bool,
    threads: int | None,
    tuning_seconds: float = 0,
) -> tuple[Signature, Run]:
    """`function` is asked for only if the cache has no code under `key`."""
    from sure_ir.targets.cpu import cache
    from sure_ir.targets.cpu.host import available_threads
    from sure_ir.targets.cpu.jit import LookupFailure, NativeFunction

    count = threads or available_threads()
    key = f"{fast_math} {key}"
    key = f"tuned for {tuning_seconds} s on {count} threads {key}" if tuning_seconds else key
    compiled = cache.load(key)
    if compiled is None:
        from sure_ir.driver.emitting import loadable_code
        from sure_ir.driver.layers import LONGEST_KERNEL, compile_layers
        from sure_ir.driver.loading import exact_signature
        from sure_ir.driver.staged import StagedFunction

        def compile_layer(text: str, layer: Function, count: int) -> Run:
            return native(text, lambda: layer, fast_math, threads, tuning_seconds / count)[1]

        chosen = function()
        if len(chosen.systems) > LONGEST_KERNEL and not isinstance(chosen, StagedFunction):
            return exact_signature(chosen), compile_layers(chosen, compile_layer)
        if tuning_seconds:
            from sure_ir.driver.tuning import tuned

            chosen = tuned(chosen, fast_math, count, tuning_seconds, partial(print, file=sys.stderr))
        compiled = isolated(partial(loadable_code, chosen, fast_math))
        cache.store(key, *compiled)
    loaded = NativeFunction(*compiled)

    def run(call: Call) -> None:
        try:
            loaded(call, count)
        except LookupFailure as failure:
            raise _located(function()) or failure from None

    return compiled[1], run


def _located(function: Function) -> SureError | None:
    """The error of the lookups that have no fill, at the place of the first."""
    from sure_ir.dialects import expressions as ex

    nodes = ex.walk(*(definition.body for system in function.systems for definition in system.definitions))
    lookups = [node for node in nodes if isinstance(node, ex.Lookup) and node.fill is None]
    reads = [read for lookup in lookups for read in lookup.reads]
    if not reads:
        return None
    names = " or ".join(dict.fromkeys(f"'{read.source}'" for read in reads))
    return SureError(
        f"a subscript of {names} that comes from data is out of range",
        reads[0].location,
        "correct the data, or declare a fill value; the reference back end gives the value of the subscript",
    )


def reference(function: Function) -> Run:
    from sure_ir.reference import evaluate

    def run(call: Call) -> None:
        # An output whose initial contents matter holds them by now.
        for name, values in evaluate(function, {**call.inputs, **call.outputs}, call.sizes).items():
            call.outputs[name][...] = values

    return run


def simulated(function: Function, target: str, cores: int, fast_math: bool) -> Run:
    from sure_ir.driver.emitting import nki_kernel
    from sure_ir.machines.trainium import check_cores, trainium_target
    from sure_ir.nki import simulate

    trainium_target(target)
    check_cores(cores)

    @lru_cache(maxsize=16)
    def kernel(**sizes: int) -> tuple[str, Signature]:
        return isolated(partial(nki_kernel, function, sizes, target, fast_math))

    def run(call: Call) -> None:
        source, signature = kernel(**call.sizes)
        arrays = [*call.inputs.values(), *(call.outputs[name] for name in signature.updated)]
        # NKI has no tensors of rank 0.
        arrays = [array.reshape(array.shape or (1,)) for array in arrays]
        returned = simulate(source, "kernel", *arrays, target=target, cores=cores)
        results = returned if isinstance(returned, tuple | list) else [returned]
        for output, values in zip(call.outputs.values(), results, strict=True):
            output[...] = values.reshape(output.shape)

    if not function.symbols:
        kernel()
    return run
