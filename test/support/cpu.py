"""Lowers a program for a CPU, notes the methods taken, and compares its results with the reference."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from xdsl.dialects import arith

from support import assert_same_bits, load_example, parse_function, random_inputs
from support.guarded import GuardedKernel
from sure_ir.dialects.signature_attribute import signature_of
from sure_ir.dialects.stage.model import Group
from sure_ir.dialects.sure import build_module
from sure_ir.dialects.text import new_context
from sure_ir.machines.cpu import CPUS
from sure_ir.passes.lower_for_cpu import lower
from sure_ir.passes.machines import for_machine, with_choices
from sure_ir.passes.pipeline import run_passes
from sure_ir.passes.staging import record_signatures, staged_programs
from sure_ir.reference import evaluate
from sure_ir.targets.cpu.host import host_cpu
from sure_ir.targets.cpu.methods.machine import Machine

_RECURRENCES = ("scan", "sweep", "blocked", "plan")
_METHODS = {"sweep": "sweeps", "plan": "nest"}
_OPS = {
    "vector.maskedload": "masks",
    "vector.maskedstore": "masks",
    "scf.parallel": "threads",
    "memref.extract_aligned_pointer_as_index": "aligned",
}
_SCRATCH = {"packed": "contraction", "sums": "stream"} | {
    n: n for n in ("parts", "diagonals", "widened", "copy")
}
_threads = Machine.threads


@contextmanager
def _last_task_first(machine, count):
    """Tasks that depend on each other then fail every time, even on one thread."""
    last = machine.value(arith.SubiOp(count, machine.constant(1)))
    with _threads(machine, count) as number:
        yield machine.value(arith.SubiOp(last, number))


def _features(op):
    """What one op of the emitted code shows of the lowering."""
    yield _OPS.get(op.name)
    yield op.name.startswith("vector.") and "vectors"
    yield "nontemporal" in op.properties and "streams"
    yield op.name == "memref.alloc" and _SCRATCH.get(op.memref.name_hint)
    yield "nnan" in str(op.properties.get("fastmath")) and "watched"
    if op.name == "vector.shuffle":
        width, first, second = op.results[0].type.element_count(), *op.operands
        yield "across" if width == 1 else first is not second and "transposed"


class Lowered:
    """`program` has the stages with their `choices`, and `methods` names what they and the code show.

    `passes` run before the lowering. `choice` goes on the stages of `kinds`, and `edit` changes the program.
    """

    def __init__(
        self,
        function,
        fast_math=False,
        target=None,
        passes=(),
        choice=None,
        kinds=_RECURRENCES,
        edit=None,
        **changes,
    ):
        self.function, self.fast_math = function, fast_math
        # The same choices on any machine: LLVM splits vectors that are too wide for it.
        host = host_cpu()
        widest = replace(CPUS["avx512"], triple=host.triple, cpu=host.cpu, features=host.features)
        self.target = replace(target or widest, **changes)
        module = build_module(function)
        with patch.dict(CPUS, imagined=self.target), patch.object(Machine, "threads", _last_task_first):
            run_passes(passes, new_context(), module)
            record_signatures(module)
            (staged,) = staged_programs(module)
            program = for_machine(staged, "imagined", fast_math)
            if choice:
                program = program.with_stages(
                    lambda s: replace(s, choice=choice) if s.structure.kind in kinds else s
                )
            program = edit(program) if edit else program
            self.program = with_choices(program, lower(program, staged.placement))
            module.verify()
        self.op = module.body.block.first_op
        self.choices = [stage.choice for stage in self.program.stages if stage.choice]
        self.methods = {_METHODS.get(choice.method, choice.method) for choice in self.choices}
        self.methods |= {"time tiles" for c in self.choices if c.method == "sweep" and c.options.get("steps")}
        self.methods |= {"groups" for step in self.program.steps if isinstance(step, Group)}
        self.methods |= {feature for op in self.op.walk() for feature in _features(op) if feature}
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
