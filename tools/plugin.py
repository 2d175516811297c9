"""The entry point through which stock `xdsl-opt` finds our dialects, passes, front end and targets.

xDSL imports this whenever it starts, so everything heavy waits until it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING

from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from sure_ir import limits
from sure_ir.diagnostics import SureError, handling
from sure_ir.dialects import DIALECTS
from sure_ir.passes import PASSES, load_pass

if TYPE_CHECKING:
    from xdsl.context import Context
    from xdsl.dialects.builtin import ModuleOp

# xDSL has an `llvm` target of its own, and its targets write text, which rules out object files.
_TARGETS = {"sure": "sure", "sure-llvm": "llvm", "nki": "nki", "c-header": "c-header", "verilog": "verilog"}


@contextmanager
def _reporting() -> Iterator[None]:
    """Print warnings and remarks, and raise errors as the kind that xDSL's drivers know."""
    from sure_ir.tools.console import report

    try:
        with handling(report):
            yield
    except SureError as error:
        raise DiagnosticException(str(error)) from None


@dataclass(frozen=True)
class SureFrontend(Frontend):
    """Reads `.sure` files: `-f 'sure{define="N=64","M=8" dtype=f32 symbolic=K}'`."""

    name = "sure"

    define: tuple[str, ...] = ()
    dtype: str | None = None
    symbolic: tuple[str, ...] = ()

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        from sure_ir.driver.loading import Reading, load_module
        from sure_ir.lang.files import decode_source
        from sure_ir.tools.console import parse_parameter

        with _reporting():
            source = decode_source(input.read(limits.FILE_BYTES + 1), input_name)
            reading = Reading(
                "sure", None, dict(map(parse_parameter, self.define)), self.dtype, self.symbolic
            )
            with source.quoting():
                return load_module(source, reading, ctx)


def _pass(name: str) -> type[ModulePass]:
    pass_type = load_pass(name)

    def apply(self: ModulePass, ctx: Context, op: ModuleOp) -> None:
        from sure_ir.driver.loading import check_systems

        with _reporting():
            # xDSL's own front end reads MLIR without the checks that every pass relies on.
            check_systems(op)
            pass_type.apply(self, ctx, op)

    return type(pass_type.__name__, (pass_type,), {"apply": apply, "__doc__": pass_type.__doc__})


def _target(target_name: str) -> Callable[[], type[Target]]:
    def load() -> type[Target]:
        @dataclass(frozen=True)
        class SureTarget(Target):
            name = target_name

            def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
                from sure_ir.driver.emitting import emit_module
                from sure_ir.driver.loading import check_systems

                with _reporting():
                    check_systems(module)
                    output.write(str(emit_module(module, ctx, [], _TARGETS[target_name])))

        return SureTarget

    return load


UNIVERSE = Universe(
    all_dialects=dict(DIALECTS),
    all_passes={name: partial(_pass, name) for name in PASSES},
    all_targets={name: _target(name) for name in _TARGETS},
    all_frontends={"sure": lambda: SureFrontend},
)
