"""What the command-line tools share: the program's flags, output, and how a run ends."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from sure_ir.diagnostics import Diagnostic, SureError, UsageError, unforeseen
from sure_ir.driver.isolation import ALLOCATIONS_BETWEEN_COLLECTIONS

INTERRUPTED = 130
CLOSED_PIPE = 141
_Handler = Callable[[int, FrameType | None], object] | signal.Handlers


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    """`-D`, `--dtype` and `--symbolic`, parsed to `params` (a list of pairs), `dtype` and `symbolic`."""
    parser.add_argument(
        "-D",
        dest="params",
        metavar="N=64",
        type=parse_parameter,
        action="append",
        default=[],
        help="set a parameter",
    )
    parser.add_argument(
        "--dtype", metavar="TYPE", help="the program's element type, such as f32, bf16 or i32"
    )
    parser.add_argument(
        "--symbolic",
        metavar="N,M",
        type=lambda names: [name.strip() for name in names.split(",")],
        action="extend",
        default=[],
        help="leave these sizes open until run time",
    )


class StoreOnce(argparse.Action):
    """For a flag that asks for something, where letting the last one win would drop a request."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) not in (self.default, values):
            raise argparse.ArgumentError(self, "is given twice, but a run takes one")
        setattr(namespace, self.dest, values)


def parse_parameter(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    for number in (int, float):
        with suppress(ValueError):
            return name.strip(), number(value)
    raise argparse.ArgumentTypeError(f"expected a name and a number, as in N=64, not '{text}'")


def report(diagnostic: Diagnostic) -> None:
    # One write, so that a reader which stops after the message does not break the pipe.
    if sys.stderr is not None:
        sys.stderr.write(f"{diagnostic}\n")


def write_outputs(contents: Mapping[str, bytes]) -> None:
    """Write all of the files, or leave them all as they were. `-` is the standard output."""
    streams = [
        path for path in contents if path == "-" or (os.path.exists(path) and not os.path.isfile(path))
    ]
    with _on_ctrl_c(signal.default_int_handler, instead_of=signal.SIG_DFL), ExitStack() as tidying:
        drafts = {path: _draft(path, contents[path], tidying) for path in contents if path not in streams}
        for path in streams:
            with writing(path):
                _write_stream(path, contents[path])
        for path, draft in drafts.items():
            with writing(path):
                os.replace(draft, os.path.realpath(path))


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        place = "the standard output" if path == "-" else f"'{path}'"
        raise UsageError(f"cannot write {place}: {error.strerror}") from None


def _draft(path: str, content: bytes, tidying: ExitStack) -> str:
    """A file beside `path` that can take its place."""
    if not os.path.basename(path):
        raise UsageError(f"cannot write '{path}': that is not the name of a file")
    with writing(path):
        folder = tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.realpath(path)), prefix=".sure-")
        draft = os.path.join(tidying.enter_context(folder), "draft")
        with open(draft, "wb") as file:
            file.write(content)
        if os.path.exists(path):
            os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
    return draft


def _write_stream(path: str, content: bytes) -> None:
    if path != "-":
        with open(path, "wb") as device:
            device.write(content)
        return
    if sys.stdout is None:
        raise UsageError("the standard output is closed", hint="give -o FILE")
    sys.stdout.flush()
    # Under PYTHONUNBUFFERED a write may take only a part, as when the disk fills up.
    while content:
        content = content[sys.stdout.buffer.write(content) :]
    sys.stdout.buffer.flush()


def _flush_output() -> None:
    with writing("-"):
        try:
            print(end="", flush=True)
        except OSError:
            # Python flushes once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


@contextmanager
def _on_ctrl_c(handler: _Handler, instead_of: _Handler) -> Iterator[None]:
    """Any other handler is the caller's choice, and stays."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) != instead_of
    ):
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, instead_of)


def wants_traceback() -> bool:
    return bool(os.environ.get("SURE_IR_TRACEBACK"))


def own_arguments() -> list[str]:
    """The arguments of this process, which is then ours to tune."""
    # Searching xDSL's many long-lived objects for cycles, above all at exit, took a fifth of a short run.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    return sys.argv[1:]


def exit_status(tool: Callable[[], int], failure: int = 1) -> int:
    """Run `tool`. An error in the program gives `failure` and a bad call 2; none gives a traceback."""
    try:
        # Python's handler would wait for isl or LLVM to return. Only a half-written file needs tidying.
        with _on_ctrl_c(signal.SIG_DFL, instead_of=signal.default_int_handler):
            try:
                return tool()
            finally:
                _flush_output()
    except BrokenPipeError:
        return CLOSED_PIPE
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if wants_traceback():
            raise
        report((error if isinstance(error, SureError) else unforeseen(error)).diagnostic)
        return 2 if isinstance(error, UsageError) else failure
