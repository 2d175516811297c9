"""One random program, sent down the routes of the compiler. Each must give the reference's numbers."""

import re
from dataclasses import replace
from functools import cached_property
from random import Random
from unittest.mock import patch

import numpy as np

from fuzz.gradients import assert_gradient_agrees
from fuzz.machines import lowered_for_a_small_processor, small_processor
from fuzz.uniform import through_icarus
from support import assert_same_bits, parse_function, random_inputs
from support.guarded import GuardedKernel
from support.upstream import BothLowerings, Upstream, lowered
from sure_ir.analysis.checks import check_function
from sure_ir.analysis.schedule import check_tau, find_schedule
from sure_ir.analysis.uniformity import uniformity
from sure_ir.api import Program, parse
from sure_ir.diagnostics import Source, SureError, handling
from sure_ir.dialects.signature_attribute import signature_of
from sure_ir.dialects.stage.model import Group
from sure_ir.dialects.sure import build_module
from sure_ir.dialects.text import new_context, parse_mlir, print_mlir
from sure_ir.driver.emitting import emit_module
from sure_ir.lang.printer import print_function
from sure_ir.machines.cpu import CPUS
from sure_ir.passes.fuse_stages import FuseStages
from sure_ir.passes.lean import make_lean
from sure_ir.passes.lower_for_cpu import LowerForCpu
from sure_ir.passes.lower_to_affine import LowerToAffine
from sure_ir.passes.lower_to_linalg import LowerToLinalg
from sure_ir.passes.lower_to_scf import LowerToScf
from sure_ir.passes.lower_to_tiles import LowerToTiles
from sure_ir.passes.machines import decisions_for
from sure_ir.passes.pipeline import run_passes
from sure_ir.passes.plan_loops import plan
from sure_ir.passes.raise_linalg import RaiseLinalg
from sure_ir.passes.select_methods import SelectMethods
from sure_ir.passes.uniformize import uniform_function, uniformize
from sure_ir.passes.verify_lowering import VerifyLowering
from sure_ir.reference import evaluate

_TOLERANCE = {"f64": 1e-3, "f32": 1e-3, "f16": 1e-2, "bf16": 5e-2}
_JUNK = 77


class Trial:
    def __init__(self, text, sizes, is_smooth, seed):
        self.text = text
        self.function = parse_function(text, symbolic=tuple(sizes))
        check_function(self.function)
        self.sizes, self.is_smooth, self.seed = sizes, is_smooth, seed
        self.inputs = random_inputs(self.function, seed, sizes)
        if self.function.systems[0].is_short:
            # Sums of whole numbers have the same bits in any order.
            self.inputs = {n: np.asarray((2 * x).round() + 0, x.dtype) for n, x in self.inputs.items()}
        if not is_smooth and seed % 3 == 0:
            self._add_special_values()
        self.wanted = evaluate(self.function, self.inputs, sizes)
        # A NaN from finite inputs is an overflow, whose outcome depends on the order of a sum.
        self.is_smooth &= not any(np.isnan(array).any() for array in self.wanted.values())
        self.methods = set()
        """Those of the native and the Trainium generator that this program has reached."""

    def _add_special_values(self):
        random = Random(self.seed)
        for array in self.inputs.values():
            specials = [np.nan, np.inf, -np.inf, 0.0, -0.0]
            if array.dtype.kind in "iu":
                specials = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max]
            for _ in range(min(2, array.size)):
                array.flat[random.randrange(array.size)] = random.choice(specials)

    def take(self, route):
        """A route's choices do not depend on which others were taken."""
        ROUTES[route](self, Random(f"{self.seed} {route}"))

    @cached_property
    def lean(self):
        return self.transformed(make_lean)

    def transformed(self, transform):
        return replace(self.function, systems=tuple(map(transform, self.function.systems)))

    def assert_evaluates_alike(self, function):
        junk = {name: np.full_like(array, _JUNK) for name, array in self.wanted.items()}
        assert_same_bits(evaluate(function, self.inputs | junk, self.sizes), self.wanted)

    def assert_close(self, outputs):
        for name, wanted in self.wanted.items():
            tolerance = max(_TOLERANCE.get(tensor.element, 0) for tensor in self.function.tensors.values())
            want = wanted.astype(np.float64)
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(outputs[name].astype(np.float64), want, 0, tolerance * (1 + largest))

    def natively(self, function, random, fast_math=False, edit=None):
        """Most often for a small processor and between guard pages, and otherwise as a user would."""
        if not edit and random.random() < 0.25:
            kernel = Program(function).compile(threads=random.randint(1, 5), fast_math=fast_math)
            return kernel(self.inputs, sizes=self.sizes)
        code = lowered_for_a_small_processor(function, random, fast_math, edit)
        self.methods |= code.methods
        kernel = GuardedKernel(code.op, signature_of(code.op), code.target)
        one_thread, two_threads = kernel.runs(self.inputs, self.sizes)
        # The two runs place the arrays differently, and LLVM may fuse in the aligned loop but not before it.
        if fast_math and "aligned" in code.methods:
            self.assert_close(two_threads)
        else:
            assert_same_bits(two_threads, one_thread)
        return one_thread

    def random_tile(self, random):
        return tuple(random.choice([1, 2, 3, 4, 7, 32]) for _ in self.function.systems[0].indices)


def _scheduled(system, random):
    """Under the first legal one of some random vectors, or else under what the search finds."""
    timing = random.choice(["step", "cell"])
    for _ in range(3):
        tau = tuple(random.randint(-2, 3) for _ in system.indices)
        if (schedule := check_tau(system, tau, timing, flux=False)).fault is None:
            return schedule.applied_to(system)
    return find_schedule(system, timing, flux=random.random() < 0.5).applied_to(system)


def _lean(trial, random):
    trial.assert_evaluates_alike(trial.lean)


def _native(trial, random):
    # Making the lean form a second time would add a third to the long run.
    known = {system.name: system for system in trial.lean.systems}
    with patch("sure_ir.passes.staging.make_lean", lambda system: known[system.name]):
        assert_same_bits(trial.natively(trial.function, random), trial.wanted)


def _fast_math(trial, random):
    trial.assert_close(trial.natively(trial.function, random, fast_math=True))


def _planned_native(trial, random):
    tile = trial.random_tile(random)

    def arranged(system):
        is_tiled = len(tile) == len(system.indices) and random.random() < 0.5
        return plan(system, tile) if is_tiled else _scheduled(system, random)

    assert_same_bits(trial.natively(trial.transformed(arranged), random), trial.wanted)


def _with_any_choices(program, random):
    """Other tile sizes, and for each stage any of its candidates, as a user or the tuner might choose."""

    def resized(group):
        pairs = zip(group.axes, group.blocks, strict=True)
        axes = tuple(
            replace(axis, size=block * random.choice([1, 2, 3, 5, 8, axis.size])) for axis, block in pairs
        )
        return replace(group, axes=axes, parallel=random.random() < 0.5, task=random.choice([1, 3]))

    program = replace(program, steps=tuple(resized(s) if isinstance(s, Group) else s for s in program.steps))
    choices = (d and random.choice(d.candidates)[0].choice for d in decisions_for(program))
    return program.with_stages(lambda stage: replace(stage, choice=next(choices)))


def _any_choices(trial, random):
    outputs = trial.natively(trial.function, random, edit=lambda program: _with_any_choices(program, random))
    assert_same_bits(outputs, trial.wanted)


def _through_text(text, *passes):
    module = parse_mlir(Source("stages.mlir", text), context := new_context())
    run_passes(passes, context, module)
    return print_mlir(module, context)


def _printed_stages(trial, random):
    """The text of the stages holds every choice, so it gives the code of the direct route."""
    fast_math = random.random() < 0.3
    with patch.dict(CPUS, small=replace(CPUS["avx2"], **small_processor(random))):
        text = lowered(trial.function, SelectMethods("small", fast_math), generic=random.random() < 0.2)
        assert _through_text(text, LowerForCpu()) == lowered(trial.function, LowerForCpu(fast_math, "small"))
    trial.assert_evaluates_alike(parse(text, format="mlir").function)


def _fused_upstream(trial, random):
    with patch.dict(CPUS, small=replace(CPUS["avx2"], **small_processor(random))):
        text = lowered(trial.function, FuseStages("small"), random.choice([LowerToAffine, LowerToScf])())
    assert_same_bits(Upstream(text).run(trial.function, trial.inputs, trial.sizes), trial.wanted)


def _gradient(trial, random):
    assert_gradient_agrees(trial.text, trial.sizes, trial.seed)


def _upstream(trial, random):
    BothLowerings(trial.function).assert_agree_with_reference(trial.inputs, trial.sizes)


def _tiled(trial, random):
    BothLowerings(trial.function, trial.random_tile(random)).assert_agree_with_reference(
        trial.inputs, trial.sizes
    )


def _scheduled_upstream(trial, random):
    lowerings = BothLowerings(trial.transformed(lambda system: _scheduled(system, random)))
    assert_same_bits(lowerings.run(trial.inputs, trial.sizes), trial.wanted)


def _uniformized(trial, random):
    function = uniform_function(trial.function)
    function = replace(function, systems=tuple(map(uniformize, function.systems)))
    check_function(function)
    assert {uniformity(system) for system in function.systems} == {"uniform"}
    trial.assert_evaluates_alike(function)


def _simulated(trial, random):
    target, cores = random.choice(["trn2", "trn3"]), random.randint(1, 2)
    kernel = Program(trial.function).compile("nki-sim", target=target, cores=cores)
    trial.assert_close(kernel(trial.inputs, sizes=trial.sizes))


def _staged_tiles(trial, random):
    """The text of the stages holds every choice for Trainium too, and some programs run under fast math."""
    target, fast_math = random.choice(["trn2", "trn3"]), random.random() < 0.5
    text = lowered(trial.function, SelectMethods(target, fast_math))
    kernel = _through_text(text, VerifyLowering(), LowerToTiles())
    assert kernel == lowered(trial.function, LowerToTiles(target, fast_math))
    trial.methods |= {f"{name}, on Trainium" for name in re.findall(r"by the method '(\w+)'", kernel)}
    trial.methods |= {"a group, on Trainium"} if "stage.group" in text else set()
    program, cores = parse(text, format="mlir"), random.randint(1, 2)
    trial.assert_close(program.compile("nki-sim", target=target, cores=cores)(trial.inputs))


def _linalg(trial, random):
    def refuse(remark):
        raise SureError(remark.message, remark.location)

    with handling(refuse):
        text = lowered(trial.function, LowerToLinalg())
    trial.assert_close(Upstream(text).run(trial.function, trial.inputs, trial.sizes))
    # What cannot be raised stays as it is.
    with handling(lambda remark: None):
        module = parse_mlir(Source("linalg.mlir", text), context := new_context())
        run_passes([RaiseLinalg(), LowerToScf()], context, module)
    trial.assert_close(Upstream(print_mlir(module, context)).run(trial.function, trial.inputs, trial.sizes))


def _printed(trial, random):
    if random.random() < 0.4:
        function = parse_function(print_function(trial.function), symbolic=tuple(trial.sizes))
    else:
        function = trial.transformed(random.choice([make_lean, lambda system: system]))
        function = parse(lowered(function, generic=random.random() < 0.3), format="mlir").function
    trial.assert_evaluates_alike(function)


def _printed_lean(trial, random):
    text = emit_module(build_module(trial.lean), new_context(), [], "sure", None)
    trial.assert_evaluates_alike(parse_function(text, symbolic=tuple(trial.sizes)))


ROUTES = {
    "lean": _lean,
    "native": _native,
    "native, fast math": _fast_math,
    "native, tiled or scheduled": _planned_native,
    "native, any choices": _any_choices,
    "stages, printed and read back": _printed_stages,
    "affine and scf": _upstream,
    "affine and scf, fused": _fused_upstream,
    "affine and scf, tiled": _tiled,
    "affine and scf, scheduled": _scheduled_upstream,
    "uniformized": _uniformized,
    "nki": _simulated,
    "printed and read back": _printed,
    "linalg, and raised again": _linalg,
    "gradient": _gradient,
    "rtl": through_icarus,
    "nki, from printed stages": _staged_tiles,
    "lean, printed as a file": _printed_lean,
}
TRAINIUM_ROUTES = [route for route in ROUTES if route.startswith("nki")]


def routes_for(trial, fits_an_array=False):
    """Those that regroup sums need a smooth program, and Trainium has nothing of 64 bits."""
    elements = {tensor.element for tensor in trial.function.tensors.values()}
    closed = (
        set() if trial.is_smooth else {"native, fast math", "nki", "linalg, and raised again", "gradient"}
    )
    closed |= set() if fits_an_array else {"rtl"}
    if trial.function.systems[0].is_short:
        # Tiles and schedules are given in the indices of a system, and whole numbers tie in a maximum.
        closed |= {route for route in ROUTES if "tiled" in route or "scheduled" in route} | {"gradient"}
    closed |= {*TRAINIUM_ROUTES} if elements & {"f64", "i64"} or "nki" in closed else set()
    closed |= {"nki, from printed stages"} if trial.sizes else set()
    return [route for route in ROUTES if route not in closed]
