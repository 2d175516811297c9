"""`sure-opt`: read a program, run passes on it, and write the result."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sure_ir.diagnostics import Diagnostic, Source, SureError, UsageError, handling
from sure_ir.driver.loading import Reading, load_module
from sure_ir.lang.files import read_source
from sure_ir.tools.console import exit_status, own_arguments, report, wants_traceback, write_outputs
from sure_ir.tools.destinations import check_destinations

if TYPE_CHECKING:
    from xdsl.universe import Universe

_SPLIT_MARKER = "// -----"


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _run(own_arguments() if argv is None else argv))


def _run(argv: Sequence[str]) -> int:
    # xDSL is slow to import, and Ctrl-C should be quiet from the start.
    from xdsl.universe import Universe

    from sure_ir.tools.opt_arguments import parse_arguments

    universe = Universe.get_multiverse()
    args = parse_arguments(argv, universe)
    if args.target == "object" and (args.split_input_file or (args.output == "-" and sys.stdout.isatty())):
        raise UsageError("-t object writes one binary file", hint="give -o FILE.o, and no --split-input-file")
    plugins = [("a plug-in", path) for path in args.load_pass_plugin]
    check_destinations({"-o": args.output}, [("the program", args.file), *plugins])
    file_format = args.format or ("sure" if args.file.lower().endswith(".sure") else "mlir")
    reading = Reading(file_format, args.name, dict(args.params), args.dtype, tuple(args.symbolic))
    source = read_source(args.file)
    run_part = _verified if args.verify_diagnostics else _reported
    outputs = [run_part(part, reading, args, universe) for part in _parts(source, args.split_input_file)]
    failed = None in outputs
    if not failed or (args.output == "-" and len(outputs) > 1):
        write_outputs({args.output: f"{_SPLIT_MARKER}\n".encode().join(output or b"" for output in outputs)})
    return int(failed)


def _parts(source: Source, split: bool) -> Iterator[Source]:
    """Each part stands on its own lines of the file, so that locations stay true."""
    lines_before = 0
    for text in (
        re.split(rf"^[ \t]*{_SPLIT_MARKER}[ \t]*$", source.text, flags=re.MULTILINE)
        if split
        else [source.text]
    ):
        yield Source(source.name, "\n" * lines_before + text)
        lines_before += text.count("\n")


def _compiled(source: Source, reading: Reading, args: argparse.Namespace, universe: Universe) -> bytes:
    from sure_ir.dialects.text import new_context, print_mlir
    from sure_ir.driver.emitting import emit_module
    from sure_ir.passes.pipeline import run_passes

    context = new_context(universe.all_dialects)
    with source.quoting():
        module = load_module(source, reading, context)
        if args.target == "mlir":
            run_passes(args.passes, context, module)
            return print_mlir(module, context, args.print_op_generic, args.print_debuginfo).encode()
        output = emit_module(module, context, args.passes, args.target, args.name)
    return output if isinstance(output, bytes) else output.encode()


def _reported(source: Source, reading: Reading, args: argparse.Namespace, universe: Universe) -> bytes | None:
    """The output for one part of the input, or None if it has an error."""
    try:
        with handling(report):
            return _compiled(source, reading, args, universe)
    except SureError as error:
        if isinstance(error, UsageError) or wants_traceback():
            raise
        report(error.diagnostic)
        return None


def _verified(source: Source, reading: Reading, args: argparse.Namespace, universe: Universe) -> bytes | None:
    """The output for one part of the input, or None if its diagnostics are not those that it expects."""
    from sure_ir.tools.expectations import mismatches

    produced: list[Diagnostic] = []
    output = b""
    try:
        with handling(produced.append):
            output = _compiled(source, reading, args, universe)
    except SureError as error:
        if isinstance(error, UsageError) and error.diagnostic.location is None:
            raise
        produced.append(error.diagnostic)
    with source.quoting():
        faults = mismatches(source, produced)
    for fault in faults:
        report(source.quote(fault))
    return None if faults else output


if __name__ == "__main__":
    sys.exit(main())
