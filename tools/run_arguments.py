"""The command line of `sure-run`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from functools import partial

import sure_ir
from sure_ir.diagnostics import warn
from sure_ir.driver.backends import BACKENDS
from sure_ir.driver.loading import FORMATS
from sure_ir.machines.trainium import TRAINIUM_TARGETS
from sure_ir.tools.catalogue import path_of
from sure_ir.tools.console import StoreOnce, add_program_arguments
from sure_ir.tools.destinations import check_destinations, check_suffix

_USAGE = "sure-run FILE [-D N=64]... [options]"
_DESCRIPTION = "Run a system of recurrence equations, and report on a schedule for it."
_EXIT_STATUSES = "Exit status: 0; 1 for an illegal schedule or a failed --check; 2 for a bad call or file."
_NEED_A_RUN = ("output", "check", "time", "tune", "emit_schedule", "emit_rdg", "view")
_CHOOSE_AN_ARRAY = ("tau", "projection", "size")
_VECTOR_FLAGS = ("--tau", "--projection")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """The flags, with `file`, `format` and `schedule` settled."""
    parser = _parser()
    args = parser.parse_args(_with_vectors_attached(argv))
    if args.list:
        return args
    if (args.file is None) == (args.sure is None):
        parser.error("give one file, as FILE or as --sure FILE")
    args.file = args.sure if args.file is None else path_of(args.file)
    args.format = args.format or ("mlir" if args.file.lower().endswith(".mlir") else "sure")
    _check_files(args)
    if args.explain and (dropped := [n for n in (*_NEED_A_RUN, *_CHOOSE_AN_ARRAY) if getattr(args, n)]):
        parser.error(f"--explain runs nothing, so it cannot be given with --{dropped[0].replace('_', '-')}")
    _check_array_flags(parser, args)
    if args.projection is None and not args.builds_array:
        args.schedule = args.schedule or "free"
    elif args.schedule == "free" and args.tau is None:
        flag = "--projection" if args.projection else "an array"
        parser.error(f"{flag} needs a linear schedule: leave out --schedule free")
    if args.tau is not None:
        if args.schedule == "auto":
            parser.error("--schedule auto searches for a tau, so it cannot be given one with --tau")
        args.schedule = "linear"
    if args.schedule == "free" and (args.timing != "step" or args.no_flux):
        warn("--timing and --no-flux do not change the free schedule", hint="add --schedule linear or auto")
    return args


def _check_array_flags(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    args.builds_array = bool(args.size or args.explore or args.backend == "rtl")
    if args.explore and (dropped := [n for n in ("explain", "estimate", *_NEED_A_RUN) if getattr(args, n)]):
        parser.error(f"--explore runs nothing, so it cannot be given with --{dropped[0].replace('_', '-')}")
    if (args.latency or args.no_interleave or args.input_buffers is not None) and not args.builds_array:
        parser.error("--latency, --no-interleave and --input-buffers are for a fixed array: add --size")
    if (args.simulator or args.stall) and args.backend != "rtl":
        parser.error("--simulator and --stall are for --backend rtl")


def _check_files(args: argparse.Namespace) -> None:
    written = {
        "--output": args.output,
        "--emit-schedule": args.emit_schedule,
        "--emit-rdg": args.emit_rdg,
        "--view": args.view,
    }
    # Until the program is read, `A=a.npy` may be a path as well as a name and a path.
    arrays = [path for request in args.input for path in (request, request.partition("=")[2]) if path]
    check_destinations(written, [("the program", args.file), *(("an input", path) for path in arrays)])
    for flag, suffix in (("--emit-schedule", ".json"), ("--emit-rdg", ".json"), ("--view", ".html")):
        check_suffix(flag, written[flag], suffix)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sure-run", _USAGE, _DESCRIPTION, _EXIT_STATUSES, allow_abbrev=False)
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a .sure or .mlir file, or a name from --list"
    )
    parser.add_argument("--list", action="store_true", help="list the catalogue of programs")
    parser.add_argument("--sure", action=StoreOnce, metavar="FILE", help="the same as FILE")
    parser.add_argument("-f", "--format", choices=FORMATS, help="default: sure, unless FILE is .mlir")
    add_program_arguments(parser)
    parser.add_argument("--name", help="which function of an MLIR file to run")
    parser.add_argument("--version", action="version", version=f"sure-run {sure_ir.__version__}")

    add = parser.add_argument_group(
        "data (each input comes from --input, else --random, else the file)"
    ).add_argument
    add("--input", metavar="A=a.npy", action="append", default=[], help="one array, or an .npz of several")
    add("--random", metavar="SEED", type=_at_least(0), help="make up the inputs")
    add("--output", action=StoreOnce, metavar="out.npz", help="save the outputs, as .npz, .npy or .csv")

    add = parser.add_argument_group("running").add_argument
    switch = partial(add, action="store_true")
    add("--backend", choices=BACKENDS, default="native", help="default: native")
    add("--threads", metavar="N", type=_at_least(1), help="default: all cores")
    switch("--fast-math", help="allow FMA, reassociation and reciprocals")
    switch("--check", help="compare the outputs with the reference evaluator's")
    switch("--time", help="measure compiling and running")
    switch("--explain", help="print the stages, their methods and modelled times, and run nothing")
    switch("--tune", help="time the candidate methods, and cache the fastest")
    add(
        "--estimate",
        action=StoreOnce,
        choices=[target.name for target in TRAINIUM_TARGETS],
        help="model a run on Trainium",
    )

    add = parser.add_argument_group("schedule").add_argument
    add("--schedule", choices=("free", "linear", "auto"), help="default: free; linear takes the file's tau")
    add("--tau", action=StoreOnce, metavar="1,-1", type=_vector, help="check this linear schedule")
    add(
        "--timing",
        choices=("step", "cell", "broadcast"),
        default="step",
        help="cell: same-point reads take no time; broadcast: nor do copies",
    )
    add("--no-flux", action="store_true", help="let tau go against the faces' normals")
    add(
        "--projection",
        action=StoreOnce,
        metavar="1,0|auto",
        type=_direction,
        help="map to a processor array along this line",
    )

    add = parser.add_argument_group("arrays of a fixed size").add_argument
    add("--size", action=StoreOnce, metavar="16,16", type=_vector, help="fold the array onto so many cells")
    add("--explore", action="store_true", help="list the best arrays of as many cells as --size, or 256")
    add("--latency", action=StoreOnce, metavar="add:4,mul:2", help="the cycles that operators take")
    add("--no-interleave", action="store_true", help="let a cell wait for its operators")
    add("--input-buffers", metavar="WORDS", type=_at_least(0), help="read inputs again beyond so many words")
    add("--simulator", choices=("icarus", "verilator"), help="for --backend rtl; default: the quicker")
    add("--stall", metavar="PERCENT", type=_at_least(0), help="for --backend rtl: pause streams at random")

    add = parser.add_argument_group("report").add_argument
    add("--quiet", action="store_true", help="leave out the values")
    add("--json", action="store_true", help="print the report as one JSON object")
    add("--emit-schedule", action=StoreOnce, metavar="F", help="write every point and its time as JSON")
    add("--emit-rdg", action=StoreOnce, metavar="F", help="write the reduced dependence graph as JSON")
    add("--view", action=StoreOnce, metavar="out.html", help="write a page that animates the schedule")
    return parser


def _with_vectors_attached(argv: Sequence[str]) -> list[str]:
    """argparse would take the `-1,1` of `--tau -1,1` for a flag."""
    words: list[str] = []
    for word in argv:
        if words and words[-1] in _VECTOR_FLAGS and re.match(r"-\d", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _vector(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.strip("[]() ").split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected integers and commas, as in 1,-1, not '{text}'") from None


def _direction(text: str) -> tuple[int, ...] | str:
    return text if text == "auto" else _vector(text)


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected an integer of at least {least}, not '{text}'")
        return int(text)

    return integer
