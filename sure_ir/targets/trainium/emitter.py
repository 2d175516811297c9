"""Prints kernels of the `tile` dialect as NKI source. It decides nothing but names and line breaks."""

from __future__ import annotations

import itertools
import keyword
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from xdsl.dialects import affine, arith, builtin, func, scf
from xdsl.ir import Attribute, Block, Operation, SSAValue

from sure_ir.diagnostics import SureError, UsageError
from sure_ir.dialects.affine import Affine, fresh_name
from sure_ir.dialects.builtin import Scope, location_of
from sure_ir.dialects.tile import INPUTS, TARGET, RefType, instructions, memory
from sure_ir.dialects.tile.base import ref, target_of
from sure_ir.dialects.tile.operands import InstructionOp
from sure_ir.targets.trainium.workload import workloads

_WIDTH = 100
# Python itself takes no more.
_LOOPS_MAX, _INDENTS_MAX = 20, 98
_IMPORTS = "import nki\nimport nki.isa as nisa\nimport nki.language as nl\n"
_RESERVED = frozenset((*keyword.kwlist, "nki", "nisa", "nl", "range", "min", "max", "float", "__debug__"))
_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "i32": "int32", "ui32": "uint32"}
_DTYPES |= {"i16": "int16", "i8": "int8", "ui8": "uint8", "i1": "bool_"}
_BUFFERS = {"hbm": "shared_hbm", "sbuf": "sbuf", "psum": "psum"}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_KEYWORD_ORDER = ("dst", "data", "op0", "operand0", "reverse0", "op1", "operand1", "reverse1")


def emit_nki(module: builtin.ModuleOp, name: str | None = None) -> str:
    """A Python module with one `@nki.jit` function for each kernel. `name` renames the first."""
    kernels = [op for op in module.walk() if isinstance(op, func.FuncOp) and TARGET in op.attributes]
    if not kernels:
        raise SureError(
            "there is no tile kernel to print as NKI",
            hint="give sure.system ops, or what --lower-to-tiles makes of them",
        )
    if name is not None and _identifier(name) != name:
        raise UsageError(f"{name!r} cannot name an NKI kernel", hint=f"use a name like '{_identifier(name)}'")
    module.verify()
    names: list[str] = [name] if name else []
    for kernel in kernels[len(names) :]:
        names.append(fresh_name(_identifier(kernel.sym_name.data), names))
    texts = [_Printer().kernel(*pair) for pair in zip(kernels, names, strict=True)]
    for kernel in kernels:
        _check_length(kernel)
    return "\n\n".join([_IMPORTS, *texts])


def _check_length(kernel: func.FuncOp) -> None:
    """NKI unrolls every loop, and its compiler refuses a kernel that then has too many instructions."""
    target = target_of(kernel)
    # A sample is enough to pass the many kernels that are far from the limit.
    for sample, limit in ((4096, target.instructions_max // 4), (2**21, target.instructions_max)):
        counts = {op: work.instructions for op, work in workloads(kernel.body.block, target, sample).items()}
        if (total := round(sum(counts.values()))) <= limit:
            return
        if total > 4 * target.instructions_max:
            break
    raise SureError(
        f"this kernel unrolls to about {total:,} instructions, and the Neuron compiler takes at most "
        f"{target.instructions_max:,}; most come from here",
        location_of(max(counts, key=counts.__getitem__)),
        "emit it for smaller sizes with -D, such as a part of the batch, and launch it once for each part",
    )


def _identifier(wanted: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", wanted)
    name = name if name.isidentifier() else "_" + name
    return name + "_" if name in _RESERVED else name


def _float(value: float) -> str:
    # The shortest digits that give the same f32.
    return repr(float(str(np.float32(value)))) if math.isfinite(value) else f'float("{value}")'


def _tuple(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))}{',' if len(items) == 1 else ''})"


def _spell(form: Affine) -> str:
    if form.constant > 0 and form.terms and all(factor < 0 for _, factor in form.terms):
        return f"{form.constant} - {_spell(form - form.constant).removeprefix('-')}"
    added_first = Affine(tuple(sorted(form.terms, key=lambda term: term[1] < 0)), form.constant)
    return added_first.format(div="//", times=" * ").replace(" mod ", " % ")


def _property(value: Attribute) -> str:
    if isinstance(value, builtin.StringAttr):
        return f"nl.{value.data}"
    return _tuple(value.get_values()) if isinstance(value, builtin.DenseArrayBase) else "True"


def _loops_around(op: Operation | None) -> int:
    return 0 if op is None else isinstance(op, scf.ForOp) + _loops_around(op.parent_op())


class _Printer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._stages = itertools.count(1)
        self._taken: list[str] = []
        # Values without effects are written out where they are used.
        self._forms: dict[SSAValue, Affine] = {}
        self._texts: dict[SSAValue, str] = {}

    def kernel(self, op: func.FuncOp, name: str) -> str:
        if len(op.body.blocks) != 1 or not isinstance(end := op.body.block.last_op, func.ReturnOp):
            raise SureError("a tile kernel must be one block that ends in a return", location_of(op))
        block, labels = op.body.block, op.attributes.get(INPUTS)
        if not all(isinstance(value.type, RefType) for value in (*block.args, *end.arguments)):
            raise SureError("a tile kernel takes and returns only buffers", location_of(op))
        given = labels.data if isinstance(labels, builtin.ArrayAttr) else ()
        for position, argument in enumerate(block.args):
            label = given[position] if position < len(given) else None
            self._name(argument, label.data if isinstance(label, builtin.StringAttr) else None)
        self._depth = 1
        self._statements(block)
        body, self._lines, self._depth = self._lines, ["@nki.jit"], 0
        self._call(f"def {name}", [self._text(argument) for argument in block.args], ":")
        self._lines += self._docstring(op, name, end.arguments)
        return "\n".join(self._lines + body) + "\n"

    def _docstring(self, op: func.FuncOp, name: str, results: Sequence[SSAValue]) -> list[str]:
        lines = [f'"""Generated by sure-ir for {target_of(op).name} and NKI 0.6.0.', ""]
        lines.append(f"Launch it as {name}(...) on one core, or as {name}[2](...) on two.")
        for heading, values in (("Args:", op.body.block.args), ("Returns:", results)):
            lines += ["", heading] if values else []
            for value in values:
                tensor = ref(value)
                lines.append(f"    {self._text(value)}: {_DTYPES[tensor.element]}, shape {tensor.shape}")
        return [f"    {line}".rstrip() for line in [*lines, '"""']]

    def _name(self, value: SSAValue, wanted: str | None = None) -> str:
        name = fresh_name(_identifier(wanted or value.name_hint or "value"), self._taken)
        self._taken.append(name)
        self._texts[value] = name
        return name

    def _form(self, value: SSAValue) -> Affine:
        return self._forms[value] if value in self._forms else Affine.of(self._text(value))

    def _text(self, value: SSAValue) -> str:
        if value not in self._texts and value not in self._forms:
            user = next(iter(value.uses)).operation
            raise SureError(f"this '{user.name}' uses a value before it is defined", location_of(user))
        return self._texts[value] if value in self._texts else _spell(self._forms[value])

    def _line(self, text: str) -> None:
        self._lines.append(("    " * self._depth + text).rstrip())

    def _call(self, callee: str, arguments: Sequence[str], ending: str = "") -> None:
        joined, room = ", ".join(arguments), _WIDTH - 4 * self._depth
        if len(f"{callee}({joined}){ending}") <= room:
            self._line(f"{callee}({joined}){ending}")
            return
        self._line(f"{callee}(")
        for line in [joined] if len(joined) <= room - 4 else [f"{argument}," for argument in arguments]:
            self._line(f"    {line}")
        self._line(f"){ending}")

    @contextmanager
    def _scope(self, indent: int) -> Iterator[None]:
        """Names that are given inside can be given again afterwards."""
        taken, start = len(self._taken), len(self._lines)
        self._depth += indent
        yield
        if len(self._lines) == start:
            self._line("pass")
        self._depth -= indent
        del self._taken[taken:]

    def _statements(self, block: Block) -> None:
        for op in block.ops:
            if not self._inline(op):
                self._statement(op)

    def _inline(self, op: Operation) -> bool:
        """Note how to write the value of `op`, if it needs no line of its own."""
        if isinstance(op, arith.ConstantOp) and isinstance(op.value, builtin.FloatAttr):
            self._texts[op.result] = _float(op.value.value.data)
        elif isinstance(op, arith.ConstantOp) and (number := memory.known_integer(op.result)) is not None:
            self._forms[op.result] = Affine.of(number)
            if op.result.type == builtin.i1:
                self._texts[op.result] = str(bool(number))
        elif isinstance(op, affine.ApplyOp) and not op.result.name_hint:
            self._forms[op.result] = self._applied(op)
        elif isinstance(op, arith.MinSIOp | arith.MaxSIOp) and not op.result.name_hint:
            self._texts[op.result] = self._extremum(op)
        elif isinstance(op, arith.CmpiOp) and op.predicate.value.data < len(_COMPARISONS):
            self._texts[op.result] = f" {_COMPARISONS[op.predicate.value.data]} ".join(
                map(self._text, op.operands)
            )
        elif isinstance(op, arith.OrIOp) and op.result.type == builtin.i1:
            self._texts[op.result] = " or ".join(map(self._text, op.operands))
        elif isinstance(op, arith.AndIOp) and op.result.type == builtin.i1:
            sides = (f"({text})" if " or " in text else text for text in map(self._text, op.operands))
            self._texts[op.result] = " and ".join(sides)
        elif isinstance(op, memory.SliceOp):
            axes = zip(ref(op.buffer).shape, op.axes(), strict=True)
            subscripts = ", ".join(self._subscript(extent, *axis) for extent, axis in axes)
            self._texts[op.result] = f"{self._text(op.buffer)}[{subscripts}]"
        elif isinstance(op, memory.PatternOp):
            pattern = self._pattern(op.strides.get_values(), op.counts)
            self._texts[op.result] = f"{self._text(op.buffer)}.ap({pattern}, offset={self._text(op.offset)})"
        else:
            return isinstance(op, scf.YieldOp)
        return True

    def _applied(self, op: affine.ApplyOp) -> Affine:
        names, dims = [f"#{position}" for position in range(len(op.operands))], op.map.data.num_dims
        (form,) = Scope(names[:dims], names[dims:]).from_map(op.map)
        return form.substitute(dict(zip(names, map(self._form, op.operands), strict=True)))

    def _extremum(self, op: arith.MinSIOp | arith.MaxSIOp) -> str:
        return (
            f"{'min' if isinstance(op, arith.MinSIOp) else 'max'}({self._text(op.lhs)}, {self._text(op.rhs)})"
        )

    def _subscript(self, extent: int, start: SSAValue, count: SSAValue | None, step: int) -> str:
        if count is None:
            return self._text(start)
        stop = self._form(start) + (self._form(count) - 1) * step + 1
        if (self._form(start), stop, step) == (Affine(), Affine.of(extent), 1):
            return ":"
        parts = [self._text(start), _spell(stop), *([str(step)] if step > 1 else [])]
        return (" : " if any(" " in part for part in parts) else ":").join(parts)

    def _pattern(self, steps: Sequence[int], counts: Sequence[SSAValue]) -> str:
        return f"[{', '.join(f'[{s}, {self._text(n)}]' for s, n in zip(steps, counts, strict=True))}]"

    def _statement(self, op: Operation) -> None:
        if isinstance(op, InstructionOp):
            self._call(f"nisa.{op.INSTRUCTION}", [f"{k}={v}" for k, v in self._arguments(op).items()])
        elif isinstance(op, memory.AllocOp):
            buffer = ref(op.result)
            self._call(
                f"{self._name(op.result, op.label.data)} = nl.ndarray",
                [
                    str(buffer.shape),
                    f"dtype=nl.{_DTYPES[buffer.element]}",
                    f"buffer=nl.{_BUFFERS[buffer.space]}",
                ],
            )
        elif isinstance(op, affine.ApplyOp):
            self._line(f"{self._name(op.result)} = {_spell(self._applied(op))}")
        elif isinstance(op, arith.MinSIOp | arith.MaxSIOp):
            self._line(f"{self._name(op.result)} = {self._extremum(op)}")
        elif isinstance(op, memory.CoreOp):
            self._line(f"{self._name(op.result)} = nl.program_id(axis=0)")
        elif isinstance(op, memory.CoresOp):
            self._line(f"{self._name(op.result)} = nl.num_programs(axes=0)")
        elif isinstance(op, memory.BarrierOp):
            self._line("if nl.num_programs(axes=0) == 2:")
            self._line(f"    nisa.core_barrier(data={self._text(op.data)}, cores=(0, 1))")
        elif isinstance(op, func.ReturnOp):
            self._line("")
            self._line(f"return {', '.join(map(self._text, op.arguments))}")
        else:
            self._compound(op)

    def _compound(self, op: Operation) -> None:
        if self._depth >= _INDENTS_MAX or _loops_around(op) > _LOOPS_MAX:
            raise SureError(
                "this nests too deeply for Python", location_of(op), "split it into several systems"
            )
        if isinstance(op, memory.StageOp):
            if not self._lines or not self._lines[-1].endswith(":"):
                self._line("")
            summary = "".join(c if c.isprintable() and c.isascii() else " " for c in op.summary.data)
            for line in textwrap.wrap(
                f"Stage {next(self._stages)}: {summary}", max(40, _WIDTH - 2 - 4 * self._depth)
            ):
                self._line(f"# {line}")
            with self._scope(0):
                self._statements(op.body.block)
        elif isinstance(op, scf.ForOp) and not op.results:
            bounds = [self._text(bound) for bound in (op.lb, op.ub, op.step)]
            if bounds[2] == "1":
                bounds = bounds[1:2] if bounds[0] == "0" else bounds[:2]
            with self._scope(0):
                self._line(f"for {self._name(op.body.block.args[0])} in range({', '.join(bounds)}):")
                with self._scope(1):
                    self._statements(op.body.block)
        elif isinstance(op, scf.IfOp) and not op.results:
            for heading, region in zip((f"if {self._text(op.cond)}:", "else:"), op.regions, strict=True):
                for block in region.blocks:
                    self._line(heading)
                    with self._scope(1):
                        self._statements(block)
        else:
            raise SureError(f"this '{op.name}' has no spelling in NKI", location_of(op))

    def _arguments(self, op: InstructionOp) -> dict[str, str]:
        arguments: dict[str, str] = {}
        for name, _ in op.get_irdl_definition().operands:
            if isinstance(operand := getattr(op, name), SSAValue):
                arguments[name] = self._text(operand)
        arguments |= {name: _property(value) for name, value in op.properties.items()}
        if isinstance(op, instructions.IotaOp | instructions.MaskOp):
            partition_step, *steps = op.steps.get_values()
            del arguments["steps"]
            arguments |= {
                "pattern": self._pattern(steps, op.counts),
                "channel_multiplier": str(partition_step),
            }
        elif isinstance(op, instructions.MatmulOp) and op.band is not None:
            del arguments["band"]
            arguments["tile_position"] = f"(0, {arguments.pop('column')})"
            arguments["tile_size"] = f"({target_of(op).partitions}, {op.band.value.data})"
        elif isinstance(op, instructions.ActivationOp | instructions.ActivationSumOp):
            arguments |= {"reduce_op": "nl.add"} if "reduce_res" in arguments else {}
            if arguments["scale"] == "1.0":
                del arguments["scale"]
        elif isinstance(op, instructions.TransposeOp):
            arguments["engine"] = "nisa.engine.tensor"
        elif isinstance(op, instructions.CopyOp) and op.engine:
            arguments["engine"] = f"nisa.engine.{op.engine.data}"
        elif isinstance(op, instructions.ScalarOp | instructions.ScalarBinaryOp):
            return {name: arguments[name] for name in _KEYWORD_ORDER if name in arguments}
        return {"dst": arguments.pop("dst")} | arguments
