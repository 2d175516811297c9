"""The command line of `sure-opt`, on which every pass is also a flag."""

from __future__ import annotations

import argparse
import importlib.util
import inspect
import sys
import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import SourceFileLoader
from itertools import pairwise
from pathlib import Path

from xdsl.passes import ModulePass
from xdsl.universe import Universe

import sure_ir
from sure_ir.diagnostics import Location, UsageError, suggest
from sure_ir.driver.emitting import EMITTERS, LOWERINGS
from sure_ir.driver.loading import FORMATS
from sure_ir.passes import PASSES, load_pass
from sure_ir.passes.pipeline import PassTable, options_of, parse_passes
from sure_ir.tools.console import StoreOnce, add_program_arguments, writing


def parse_arguments(argv: Sequence[str], universe: Universe) -> argparse.Namespace:
    """The flags, with `passes` holding the configured passes in the order given."""
    parser = _parser()
    flags = {flag for action in parser._actions for flag in action.option_strings}
    known = dict(universe.all_passes)
    known.update((name, partial(load_pass, name)) for name in PASSES)
    # MLIR's tools take a long flag with one dash too.
    argv = ["-" + w if w.startswith("-") and "-" + w.partition("=")[0] in flags else w for w in argv]
    for path in _plugin_paths(argv):
        known.update(_passes_in(path, known))
    for word, following in pairwise(argv):
        if word.startswith("--") and word[2:] in PASSES and _is_option(following, load_pass(word[2:])):
            raise UsageError(f"'{following}' must be joined to its pass", hint=f'write {word}="{following}"')
    args = parser.parse_args([_as_pipeline(word, flags, known) for word in argv])
    if args.help:
        with writing("-"):
            print(parser.format_help() + _describe_passes(known, universe))
        parser.exit()
    args.passes = [each for pipeline in args.pipelines for each in parse_passes(pipeline, known)]
    return args


def _is_option(word: str, pass_type: type[ModulePass]) -> bool:
    return "=" in word and word.partition("=")[0] in options_of(pass_type)


def _target(name: str) -> str:
    if name not in EMITTERS and (lowering := LOWERINGS.get(name)):
        raise argparse.ArgumentTypeError(f"{name} is written as MLIR: give --{lowering} in place of -t")
    return name


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sure-opt",
        usage='sure-opt [FILE] [-D N=64]... [--pass[="key=value key=value"]]... [-t TARGET] [-o OUT]',
        description="Read recurrence equations or MLIR, run passes in the order given, and print.",
        allow_abbrev=False,
        add_help=False,
    )
    add, switch = parser.add_argument, partial(parser.add_argument, action="store_true")
    add(
        "file",
        nargs="?",
        default="-",
        metavar="FILE",
        help="a .sure or .mlir file; without one, standard input",
    )
    add(
        "-f",
        "--format",
        "--frontend",
        choices=FORMATS,
        help="how to read it (default: mlir, unless FILE is .sure)",
    )
    add_program_arguments(parser)
    add("--name", help="what to call a .sure file's function, or which function of MLIR input to emit")
    add(
        "-p",
        "--pass-pipeline",
        "--passes",
        dest="pipelines",
        metavar="PIPELINE",
        action="append",
        default=[],
        help="passes as one list: first{key=value},second",
    )
    _add_plugin_argument(parser)
    add(
        "-t",
        "--target",
        type=_target,
        choices=["mlir", *EMITTERS],
        default="mlir",
        help="what to write (default: mlir)",
    )
    add(
        "-o",
        "--output",
        action=StoreOnce,
        metavar="OUT",
        default="-",
        help="the file to write; it is left alone after an error",
    )
    switch("--print-op-generic", "--mlir-print-op-generic", help="print the form that mlir-opt can read")
    switch("--print-debuginfo", "--mlir-print-debuginfo", help="print the location of each op")
    switch("--split-input-file", help="treat the parts between '// -----' lines as separate inputs")
    switch("--verify-diagnostics", help="check the input's expected-error, -warning and -remark comments")
    switch("--allow-unregistered-dialect", help="always on: ops of unknown dialects pass through")
    add("--version", action="version", version=f"sure-opt {sure_ir.__version__}")
    switch("-h", "--help", help="show this and the passes")
    return parser


def _add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--load-pass-plugin",
        metavar="FILE.py",
        action="append",
        default=[],
        help="make the passes that this file defines available",
    )


def _plugin_paths(argv: Sequence[str]) -> list[str]:
    parser = argparse.ArgumentParser(prog="sure-opt", allow_abbrev=False, add_help=False)
    _add_plugin_argument(parser)
    return list(dict.fromkeys(parser.parse_known_args(argv)[0].load_pass_plugin))


def _as_pipeline(word: str, flags: set[str], known: PassTable) -> str:
    """`--pass=options` as `-p` would spell it, so that both kinds keep their order."""
    flag, _, options = word.partition("=")
    name = flag.lstrip("-")
    if flag in flags or not flag.startswith("-") or word == "--":
        return word
    if name in known:
        # A shell usually removes these quotes, but a script that copies the flag into a list does not.
        options = options[1:-1] if len(options) > 1 and options[0] == options[-1] == '"' else options
        return f"--pass-pipeline={name}{{{options}}}"
    if flag.startswith("--"):
        if owners := [own for own in PASSES if name in options_of(load_pass(own))]:
            spelt = " or ".join(f'--{owner}="{name}={options or "..."}"' for owner in owners)
            raise UsageError(f"'{name}' is an option of a pass, not a flag", hint=f"write {spelt}")
        ours = [f"--{name}" for name in PASSES]
        hint = suggest(flag, [*flags, *ours, *(f"--{name}" for name in known)])
        raise UsageError(f"there is no flag or pass '{flag}'", hint=hint or "--help lists them")
    return word


def _passes_in(path: str, known: PassTable) -> dict[str, Callable[[], type[ModulePass]]]:
    """Run a user's file, and find the passes that it defines."""
    name = f"sure_opt_plugin_{len(known)}_{Path(path).stem}"
    loader = SourceFileLoader(name, path)
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    # Dataclasses look their module up by name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise UsageError(
            f"cannot load the plug-in '{path}': {type(error).__name__}: {error}", _place_in(path, error)
        ) from error
    classes = (
        value for value in vars(module).values() if inspect.isclass(value) and value.__module__ == name
    )
    passes = {cls.name: cls for cls in classes if issubclass(cls, ModulePass) and hasattr(cls, "name")}
    if not passes:
        raise UsageError(
            f"the plug-in '{path}' defines no pass",
            hint="define a subclass of SystemPass or ModulePass with a name",
        )
    if taken := passes.keys() & known.keys():
        raise UsageError(f"the plug-in '{path}' defines '{min(taken)}', but there is such a pass already")
    return {pass_name: partial(passes.__getitem__, pass_name) for pass_name in passes}


def _place_in(path: str, error: Exception) -> Location | None:
    import traceback

    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
    return Location(path, line, 1) if line else None


def _describe_passes(known: PassTable, universe: Universe) -> str:
    lines = ["", "passes:"]
    foreign = sorted(universe.all_passes.keys() - PASSES.keys())
    for name in [*PASSES, *(name for name in known if name not in PASSES and name not in foreign)]:
        pass_type = known[name]()
        options = " ".join(f"{option}=..." for option in options_of(pass_type))
        summary = " ".join((inspect.getdoc(pass_type) or "").split("\n\n")[0].split())
        lines.append(f"  --{name}" + (f'="{options}"' if options else ""))
        lines += textwrap.wrap(summary, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    lines += ["", "xDSL's passes, which are flags too:"]
    lines += textwrap.wrap(
        ", ".join(foreign), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
    return "\n".join(lines)
