"""A program as fixed arrays: their reports, their Verilog and test benches, and their simulation."""

from __future__ import annotations

import json
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.hw import HWModuleOp
from xdsl.passes import ModulePass

from sure_ir.analysis.arrays import ArrayRequest, FixedArray, describe
from sure_ir.analysis.arrays.exploration import explore
from sure_ir.arguments import Call, numpy_dtype
from sure_ir.arguments.arrays import Array
from sure_ir.diagnostics import SureError, UsageError, suggest
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.array.design import Design
from sure_ir.dialects.array.ops import DesignOp
from sure_ir.dialects.array.translation import read_design
from sure_ir.dialects.model import Function, System, Tensor
from sure_ir.dialects.sure import read_function
from sure_ir.driver.assessment import Assessment, assess_array
from sure_ir.driver.isolation import isolated
from sure_ir.driver.loading import program_in
from sure_ir.passes.assign_schedule import design_of, legal
from sure_ir.passes.base import system_ops
from sure_ir.passes.lower_to_hw import LowerToHw
from sure_ir.passes.map_to_array import MapToArray, mappable
from sure_ir.passes.pipeline import configure, run_passes
from sure_ir.passes.uniformize import uniform_function
from sure_ir.reference import evaluate
from sure_ir.targets.hardware.simulators import SIMULATORS, Simulation
from sure_ir.targets.hardware.streams import traffic
from sure_ir.targets.hardware.testbench import checking_bench, testbench
from sure_ir.targets.hardware.verilog import export_verilog


def array_request(options: Mapping[str, object], user_name: str) -> ArrayRequest:
    """From the options of `--map-to-array`."""
    chosen = configure(MapToArray, options, user_name)
    assert isinstance(chosen, MapToArray)
    return chosen.request


def _assessed(system: System, request: ArrayRequest, sizes: Mapping[str, int], is_fixed: bool) -> Assessment:
    assessment = assess_array(system, request, sizes, is_fixed)
    assert assessment.schedule
    legal(assessment.schedule)
    return assessment


def _requests(function: Function, request: ArrayRequest) -> Iterable[tuple[System, ArrayRequest]]:
    systems = uniform_function(function).systems
    return zip(systems, request.for_each(systems), strict=True)


def array_report(function: Function, request: ArrayRequest) -> dict[str, Any]:
    """For several systems, their reports are under `systems`."""
    arrays = (_assessed(*pair, {}, request.size is not None).array for pair in _requests(function, request))
    reports = [describe(array) for array in arrays if array]
    plain: dict[str, Any] = json.loads(json.dumps(reports[0] if len(reports) == 1 else {"systems": reports}))
    return plain


def explored(system: System, request: ArrayRequest, budget: int) -> list[dict[str, Any]]:
    """The report of each design, with its `tau` and whether that follows `flux`."""
    candidates = explore(mappable(system, request, is_fixed=True), request, budget)
    return [describe(c.array) | {"tau": c.array.placement.tau, "flux": c.request.flux} for c in candidates]


def design_arrays(
    module: ModuleOp, context: Context, passes: Iterable[ModulePass], target: str = "testbench"
) -> None:
    """A test bench needs the systems, so for one `--lower-to-hw` only makes their designs."""
    for each in passes:
        if target == "testbench" and isinstance(each, LowerToHw):
            each.design(module)
        else:
            run_passes([each], context, module)


def emit_verilog(module: ModuleOp, name: str | None = None) -> str:
    if name is not None and system_ops(module):
        chosen = program_in(module, name)
        designs = filter(None, map(design_of, system_ops(chosen)))
        module = ModuleOp([op.clone() for op in (chosen, *designs)])
    run_passes([LowerToHw()], Context(), module)
    if not (modules := [op for op in module.ops if isinstance(op, HWModuleOp)]):
        raise SureError("there is no system, array.design or hw.module to write as Verilog")
    return export_verilog(modules)


def emit_testbench(module: ModuleOp, name: str | None) -> str:
    LowerToHw().design(module)
    function_op = program_in(module, name)
    function = read_function(function_op).specialized({})
    tensors = {name: _test_data(function, tensor) for name, tensor in function.tensors.items()}
    benches = []
    for system, op in zip(function.systems, map(design_of, system_ops(function_op)), strict=True):
        assert isinstance(op, DesignOp)
        design = read_design(op)
        inputs, outputs = (tuple(t.name for t in own) for own in (system.inputs, system.outputs))
        alone = Function(function.name, (system,), inputs, outputs)
        after = {**tensors, **evaluate(alone, tensors)}
        benches.append((design, checking_bench(design, traffic(design, _shapes(system)), tensors, after)))
        tensors = after
    return testbench(benches)


def _test_data(function: Function, tensor: Tensor) -> Array:
    """The program's own `data` if it fits, else random numbers that are in range of every table."""
    shape, random = _shape(tensor), np.random.default_rng(list(function.tensors).index(tensor.name))
    nodes = ex.walk(*(d.body for system in function.systems for d in system.definitions))
    tables = [node.extent.constant for node in nodes if isinstance(node, ex.Lookup)]
    if len(data := function.data.get(tensor.name, ())) in (1, prod(shape)):
        values = np.resize(np.array(data), shape)
    elif ex.is_float(tensor.element):
        values = random.standard_normal(shape)
    else:
        least, greatest = ex.integer_range(tensor.element)
        values = random.integers(0 if tables else max(least, -4), min(greatest + 1, *tables, 5), shape)
    return np.array(values).astype(numpy_dtype(tensor.element))


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(extent.constant for extent in tensor.extents)


def _shapes(system: System) -> dict[str, tuple[int, ...]]:
    return {name: _shape(tensor) for name, tensor in system.tensors.items()}


class RtlRun:
    """Runs the Verilog of each system's array in turn. Options: `simulator`, `stall` and the pass's."""

    def __init__(self, function: Function, options: Mapping[str, object]) -> None:
        rest = dict(options)
        simulator, stall = rest.pop("simulator", None), rest.pop("stall", None) or 0
        if simulator is not None and (not isinstance(simulator, str) or simulator not in SIMULATORS):
            hint = suggest(str(simulator), SIMULATORS) or f"use {' or '.join(SIMULATORS)}"
            raise UsageError(f"unknown simulator {simulator!r}", hint=hint)
        if not isinstance(stall, numbers.Integral) or not 0 <= int(stall) <= 90:
            raise UsageError(
                f"stall is the percentage of cycles in which a stream pauses, 0 to 90, not {stall!r}"
            )
        self._function, self._request = function, array_request(rest, "the rtl backend")
        self._simulator, self._stall = simulator, int(stall)
        self._simulations = lru_cache(maxsize=16)(self._build)
        self.cycles: list[int] = []
        """For each system, in the latest call."""
        if not function.symbols:
            self._simulations()

    def _build(self, **sizes: int) -> list[tuple[System, Simulation]]:
        designs = isolated(partial(self._designs, sizes))
        return [(system, Simulation(design, _shapes(system), self._simulator)) for system, design in designs]

    def _designs(self, sizes: Mapping[str, int]) -> list[tuple[System, Design]]:
        designs = []
        for system, request in _requests(self._function, self._request):
            assessment = _assessed(system, request, sizes, is_fixed=True)
            assert isinstance(assessment.array, FixedArray)
            designs.append((replace(assessment.concrete, definitions=()), assessment.array.design))
        return designs

    def __call__(self, call: Call) -> None:
        tensors = {
            name: np.array(values, order="C") for name, values in {**call.inputs, **call.outputs}.items()
        }
        cycles = []
        for system, simulation in self._simulations(**call.sizes):
            for tensor in system.outputs:
                tensors.setdefault(tensor.name, np.zeros(_shape(tensor), numpy_dtype(tensor.element)))
            results = {
                t.name: np.zeros_like(tensors[t.name]) if t.zeroed else tensors[t.name].copy()
                for t in system.outputs
            }
            cycles.append(simulation.run(tensors, results, self._stall))
            tensors |= results
        for name, output in call.outputs.items():
            output[...] = tensors[name]
        self.cycles[:] = cycles
