"""Lowers a program for a CPU, notes the methods taken, and compares its results with the reference."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from xdsl.dialects import arith

from support import assert_same_bits, load_example, parse_function, random_inputs
from support.guarded import GuardedKernel
from sure_ir.analysis.stages.methods import follow
from sure_ir.dialects.signature_attribute import signature_of
from sure_ir.dialects.sure import build_module
from sure_ir.dialects.text import new_context
from sure_ir.passes import lower_for_cpu
from sure_ir.passes.pipeline import run_passes
from sure_ir.reference import evaluate
from sure_ir.targets.cpu.host import host_cpu
from sure_ir.targets.cpu.methods import (
    blocks,
    loop_plans,
    stages,
    sweeps,
    tables,
    tile,
    transfers,
    vectors,
)
from sure_ir.targets.cpu.methods.machine import Machine
from sure_ir.targets.cpu.methods.scans.method import Scans

_STEPS = {
    "sweeps": (sweeps.Sweeps, "emit"),
    "scan": (Scans, "emit"),
    "blocks": (blocks.Blocks, "emit"),
    "table": (tables.Tables, "emit"),
    "nest": (loop_plans.LoopPlan, "emit"),
    "watched": (tile, "extremes_unless_nan"),
    "across": (vectors, "folded"),
    "transposed": (transfers, "load_transposed"),
    "aligned": (transfers, "elements_to_boundary"),
}
_OPS = {"vector.maskedload": "masks", "vector.maskedstore": "masks", "scf.parallel": "threads"}
_SCRATCH = {"parts", "diagonals", "widened", "copy"}
_threads = Machine.threads


@contextmanager
def _last_task_first(machine, count):
    """Tasks that depend on each other then fail every time, even on one thread."""
    last = machine.value(arith.SubiOp(count, machine.constant(1)))
    with _threads(machine, count) as number:
        yield machine.value(arith.SubiOp(last, number))


class Lowered:
    """`methods` names what the lowering did. `passes` run before it. `choice` is for each recurrence."""

    def __init__(self, function, fast_math=False, target=None, passes=(), choice=None, **changes):
        self.function, self.fast_math = function, fast_math
        # The same choices on any machine: LLVM splits vectors that are too wide for it.
        widest = replace(host_cpu(), vector_bytes=64, vector_registers=32, l2_bytes=2**20)
        self.target = replace(target or widest, **changes)
        module = build_module(function)
        with ExitStack() as patches:

            def spy(owner, name):
                original = getattr(owner, name)
                return patches.enter_context(patch.object(owner, name, autospec=True, side_effect=original))

            spies = {method: spy(*place) for method, place in _STEPS.items()}
            patches.enter_context(patch.object(lower_for_cpu, "cpu_target", lambda name: self.target))
            patches.enter_context(patch.object(Machine, "threads", _last_task_first))
            if choice:
                patches.enter_context(
                    patch.object(stages, "choose", lambda *given: follow(*given, choice, None))
                )
            run_passes([*passes, lower_for_cpu.LowerForCpu(fast_math)], new_context(), module)
        self.op = module.body.block.first_op
        ops = list(self.op.walk())
        self.methods = {method for method, step in spies.items() if step.called}
        self.methods |= {_OPS[op.name] for op in ops if op.name in _OPS}
        self.methods |= {"vectors" for op in ops if op.name.startswith("vector.")}
        self.methods |= {"streams" for op in ops if "nontemporal" in op.properties}
        self.methods |= {"time tiles" for call in spies["sweeps"].call_args_list if call.args[0].steps}
        scratch = {op.memref.name_hint for op in ops if op.name == "memref.alloc"}
        self.methods |= scratch & _SCRATCH
        self.methods |= {"contraction"} if "packed" in scratch else {"stream"} if "sums" in scratch else set()
        self._kernel = None

    def by(self, *methods):
        assert self.methods >= set(methods), f"the lowering took only {sorted(self.methods)}"
        return self

    def check(self, inputs=None, tolerance=1e-4, **sizes):
        """Run on one and two threads. With fast math `tolerance` is relative to the largest result."""
        self._kernel = self._kernel or GuardedKernel(self.op, signature_of(self.op), self.target)
        inputs = inputs or random_inputs(self.function, sizes=sizes)
        wanted = evaluate(self.function, inputs, sizes)
        one_thread, two_threads = self._kernel.runs(inputs, sizes)
        assert_same_bits(two_threads, one_thread)
        if not self.fast_math:
            assert_same_bits(one_thread, wanted)
            return
        for name, values in wanted.items():
            want = values.astype(np.float64)
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            np.testing.assert_allclose(one_thread[name].astype(np.float64), want, 0, tolerance * scale)


def lowered(text, symbolic="", dtype=None, **options):
    """`symbolic` lists the names of sizes, with spaces between them."""
    return Lowered(parse_function(text, dtype=dtype, symbolic=symbolic.split()), **options)


def example(stem, params=None, symbolic="", dtype=None, **options):
    return Lowered(load_example(stem, params, dtype, symbolic.split()), **options)


def awkward_inputs(function, share, values=(np.nan, np.inf, -np.inf, 0.0, -0.0)):
    """Random data, with that share of the elements replaced."""
    random, inputs = np.random.default_rng(1), random_inputs(function)
    for array in inputs.values():
        chosen = random.random(array.shape) < share
        array[chosen] = random.choice(values, chosen.sum())
    return inputs
