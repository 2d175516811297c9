"""The steps of `sure-run`, in order: load, schedule, run, write the files, print."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np

from sure_ir import api, limits
from sure_ir.arguments.arrays import Array, numpy_dtype
from sure_ir.arguments.sizes import shape_of, solve_sizes
from sure_ir.diagnostics import UsageError, remark
from sure_ir.dialects.model import Function, System
from sure_ir.driver.assessment import ScheduleRequest, assess
from sure_ir.lang import syntax
from sure_ir.lang.parameters import Parameters
from sure_ir.lang.parser import parse_file
from sure_ir.tools import run_arrays, run_outputs, run_results, run_tensors
from sure_ir.tools.console import write_outputs, writing
from sure_ir.tools.report import exports
from sure_ir.tools.report.findings import Findings, Origin, Times
from sure_ir.tools.report.summary import summary
from sure_ir.tools.report.text import report_lines

if TYPE_CHECKING:
    from sure_ir.nki import Estimate


def run(args: argparse.Namespace) -> bool:
    """Whether the schedule was legal and the check, if any, passed."""
    # MLIR has no parameters, so there -D gives the symbolic sizes.
    params = None if args.format == "mlir" else dict(args.params)
    program = api.load(args.file, params, args.dtype, args.symbolic, name=args.name, format=args.format)
    if args.explain:
        _explain(program, args)
        return True
    with program.source.quoting():
        if args.explore:
            systems = _systems_to_assess(program.function, args)
            write_outputs({"-": run_arrays.exploration(systems, _sizes(program, {}, args), args).encode()})
            return True
        findings = _findings(program, args)
        files = _files(findings, args)
        if "-" in files:
            return findings.succeeded
        with writing("-"):
            if args.json:
                print(json.dumps(summary(findings, args.quiet), allow_nan=False))
            else:
                for line in report_lines(findings, args.quiet):
                    print(line)
    return findings.succeeded


def _explain(program: api.Program, args: argparse.Namespace) -> None:
    table = program.explain(args.estimate or "host", args.fast_math)
    estimate = _estimate(program, _sizes(program, {}, args), args) if args.estimate else None
    if args.json:
        text = json.dumps({"explain": table} | ({"estimate": asdict(estimate)} if estimate else {})) + "\n"
    else:
        text = f"{table}{estimate}\n" if estimate else table
    write_outputs({"-": text.encode()})


def _findings(program: api.Program, args: argparse.Namespace) -> Findings:
    function, signature = program.function, program.signature
    given, files = run_tensors.load_arrays(args.input, signature, function.constants)
    sizes = _sizes(program, given, args)
    systems = _systems_to_assess(function, args)
    _refuse_early(program, systems, sizes, args)
    request = ScheduleRequest(args.schedule, args.tau, args.timing, not args.no_flux, args.projection)
    assessments = (
        run_arrays.assess_fixed(systems, sizes, args)
        if args.builds_array
        else [assess(system, request, sizes) for system in systems]
    )
    findings = Findings(function.name, assessments, sizes)
    if args.backend == "rtl" and not findings.succeeded:
        return findings
    if args.estimate:
        findings.estimate = _estimate(program, sizes, args)
    try:
        made_up, origins = run_tensors.made_up_inputs(given, function, signature, sizes, args.random)
    except run_tensors.MissingInput as error:
        needs_run = args.check or args.time or args.output or args.backend == "rtl"
        if needs_run or not (args.estimate or args.size):
            raise
        remark(f"the program was not run, as {error.diagnostic.message}", hint=error.diagnostic.hint)
    else:
        origins |= {name: Origin("file", path) for name, path in files.items()}
        findings.origins = {name: origins[name] for name in run_tensors.readable_tensors(signature)}
        _execute(program, given | made_up, findings, args)
    return findings


def _wants_schedule(args: argparse.Namespace) -> bool:
    return bool(args.schedule != "free" or args.view or args.emit_schedule or args.emit_rdg)


def _systems_to_assess(function: Function, args: argparse.Namespace) -> Sequence[System]:
    """The short form has no schedule, so what is reported is that of its uniform systems."""
    if not (_wants_schedule(args) and any(system.is_short for system in function.systems)):
        return function.systems
    from sure_ir.passes.uniformize import uniform_function

    return uniform_function(function).systems


def _sizes(program: api.Program, given: Mapping[str, Array], args: argparse.Namespace) -> dict[str, int]:
    """Each symbolic size comes from -D, else from the shapes of the arrays given, else from the file."""
    signature, params = program.signature, dict(args.params)
    tensors = run_tensors.readable_tensors(signature)
    shapes = [(tensors[name], array.shape) for name, array in given.items()]
    defaults = {}
    if args.format == "mlir":
        for name, value in params.items():
            if name not in signature.sizes or not isinstance(value, int):
                raise UsageError(
                    f"with MLIR input -D can only give a symbolic size an integer, unlike {name}={value}"
                )
    elif signature.sizes:
        declared = parse_file(program.source).parameters
        parameters = Parameters(declared, params, ())
        defaults = {n: int(parameters.number(syntax.Name(declared[n].location, n))) for n in signature.sizes}
    stated = {name: params[name] for name in signature.sizes if name in params}
    with suppress(UsageError):
        return solve_sizes(signature, shapes, defaults | stated)
    shown = {name for tensor, _ in shapes for extent in tensor.extents for name in extent.names}
    try:
        return solve_sizes(signature, shapes, {n: v for n, v in defaults.items() if n not in shown} | stated)
    except UsageError as error:
        # Its advice is for callers in Python.
        names = signature.sizes or [name for system in program.function.systems for name in system.parameters]
        hint = f"-D sets {', '.join(dict.fromkeys(names))}" if names else None
        message = error.diagnostic.message.replace("sizes=", "-D")
        error.diagnostic = replace(error.diagnostic, message=message, hint=hint)
        raise


def _refuse_early(
    program: api.Program, systems: Sequence[System], sizes: Mapping[str, int], args: argparse.Namespace
) -> None:
    if args.output:
        run_outputs.check_format(args.output, program.signature)
    if _wants_schedule(args):
        for system in systems:
            if system.is_lean:
                hint = "give the IR as it was before --forward-flows and the passes after it"
                raise UsageError("a system in the lean form has no schedule to report", system.location, hint)
    if args.view:
        exports.require_listable("--view", limits.VIEW_VALUES, systems, sizes)
    if args.emit_schedule:
        exports.require_listable("--emit-schedule", limits.EXPORTED_VALUES, systems, sizes)


def _estimate(program: api.Program, sizes: Mapping[str, int], args: argparse.Namespace) -> Estimate:
    from sure_ir.driver.emitting import nki_kernel
    from sure_ir.nki import estimate

    source, signature = nki_kernel(program.function, sizes, args.estimate, args.fast_math)
    # Only shapes and types count, so the arrays need no memory.
    inputs = run_tensors.readable_tensors(signature).values()
    arrays = [np.broadcast_to(np.zeros((), numpy_dtype(t.element)), shape_of(t, sizes)) for t in inputs]
    return estimate(source, "kernel", *arrays, target=args.estimate)


def _execute(
    program: api.Program, inputs: Mapping[str, Array], findings: Findings, args: argparse.Namespace
) -> None:
    sizes = findings.sizes
    start = time.perf_counter()
    target = args.estimate if args.backend == "nki-sim" else None
    array = run_arrays.rtl_options(args) if args.backend == "rtl" else {}
    kernel = program.compile(
        args.backend, args.threads, args.fast_math, target=target, tune=args.tune, **array
    )
    compile_seconds = time.perf_counter() - start
    findings.outputs = kernel(inputs, sizes=sizes)
    for position, cycles in enumerate(kernel.cycles):
        findings.assessments[position] = replace(findings.assessments[position], simulated_cycles=cycles)
    run_results.warn_of_non_finite(findings.outputs, program.function)
    if args.check:
        # The reference would always agree with itself.
        against = "native" if args.backend == "reference" else "reference"
        wanted = program.compile(against, args.threads)(inputs, sizes=sizes)
        is_exact = args.backend in ("reference", "rtl") or (args.backend == "native" and not args.fast_math)
        is_exact = is_exact and run_results.fixes_every_order(program.function)
        tolerance = 0.0 if is_exact else run_results.tolerance_for(program.function)
        findings.comparison = run_results.compare(findings.outputs, wanted, against, tolerance)
    if args.time:
        buffers = {name: values.copy() for name, values in findings.outputs.items()}
        seconds, runs = run_results.best_time(lambda: kernel(inputs, out=buffers, sizes=sizes))
        findings.times = Times(args.backend, compile_seconds, seconds, runs)


def _files(findings: Findings, args: argparse.Namespace) -> list[str]:
    """Write the files that were asked for, and give their paths."""
    makers: list[tuple[str | None, Callable[[Findings], bytes]]] = [
        (args.output, lambda findings: run_outputs.saved_outputs(findings.outputs, args.output)),
        (args.emit_schedule, exports.schedule_file),
        (args.emit_rdg, exports.graph_file),
        (args.view, exports.view_file),
    ]
    wanted = {path: make for path, make in makers if path is not None}
    if not findings.succeeded:
        # As in dfactl, an illegal schedule is exported too: looking at it is how one finds the fault.
        withheld = [path for path in wanted if path != args.emit_schedule]
        wanted = {path: make for path, make in wanted.items() if path not in withheld}
        if withheld:
            remark(f"the run failed, so it did not write {', '.join(withheld)}")
        if "-" in wanted:
            remark("the run failed", hint="export to a file, and the report says why")
    write_outputs({path: make(findings) for path, make in wanted.items()})
    return list(wanted)
