"""Circuits as modules of CIRCT's `hw`, `comb` and `seq` dialects."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from xdsl.dialects import builtin, comb, hw, seq
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, IntegerType, StringAttr, SymbolRefAttr, i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue, TypeAttribute

from sure_ir.targets.hardware.netlist import Circuit, Instance, Wire

_VARIADIC = {"add": comb.AddOp, "mul": comb.MulOp, "and": comb.AndOp, "or": comb.OrOp, "xor": comb.XorOp}
_BINARY = {
    op.name.removeprefix("comb."): op
    for op in (
        comb.SubOp,
        comb.DivSOp,
        comb.DivUOp,
        comb.ModSOp,
        comb.ModUOp,
        comb.ShlOp,
        comb.ShrSOp,
        comb.ShrUOp,
    )
}


def hw_modules(circuits: Sequence[Circuit]) -> list[hw.HWModuleOp]:
    """The last is the top."""
    return [_module(circuit, circuit is circuits[-1]) for circuit in circuits]


def _module(circuit: Circuit, is_top: bool) -> hw.HWModuleOp:
    """A top module keeps the inputs that it does not use."""
    inputs = list(circuit.inputs) if is_top else circuit.used_inputs()
    ports = [(name, _type(circuit.inputs[name]), hw.Direction.INPUT) for name in inputs]
    ports += [(name, _type(wire), hw.Direction.OUTPUT) for name, wire in circuit.outputs.items()]
    kind = hw.ModuleType(ArrayAttr(hw.ModulePort(StringAttr(n), t, hw.DirectionAttr(d)) for n, t, d in ports))
    body = Region(_Body(circuit, inputs).block)
    return hw.HWModuleOp(StringAttr(circuit.name), kind, body, visibility=None if is_top else "private")


def _type(wire: Wire) -> TypeAttribute:
    return seq.clock if wire is wire.circuit.clock else IntegerType(wire.width)


class _Body:
    def __init__(self, circuit: Circuit, inputs: list[str]) -> None:
        self._circuit = circuit
        self.block = Block(arg_types=[_type(circuit.inputs[name]) for name in inputs])
        self._values: dict[Wire, SSAValue] = {}
        self._instances: dict[Wire, dict[str, SSAValue]] = {}
        for name, argument in zip(inputs, self.block.args, strict=True):
            self._values[circuit.inputs[name]] = argument
            # xDSL drops one numeric suffix, and numbers equal hints without regard to the others.
            argument.name_hint = re.sub(r"(_\d+)+$", "", name) or None
        wires = circuit.live()
        for wire in wires:
            self._add(wire)
        self.block.add_op(hw.OutputOp([self._values[wire] for wire in circuit.outputs.values()]))
        for wire in (wire for wire in wires if wire.op == "feedback"):
            source = wire
            while source.op == "feedback":
                (source,) = source.operands
            self._values[wire].replace_all_uses_with(self._values[source])

    def _add(self, wire: Wire) -> None:
        if wire.op == "feedback":
            self._values[wire] = Block(arg_types=[_type(wire)]).args[0]
        elif wire.op == "result":
            self._values[wire] = self._instances[wire.operands[0]][str(wire.detail)]
        elif isinstance(wire.detail, Instance):
            self._instantiate(wire, wire.detail)
        elif wire.op != "input":
            ops = list(self._ops(wire, [self._values[operand] for operand in wire.operands]))
            self.block.add_ops(ops)
            self._values[wire] = ops[-1].results[0]
            if wire.name and wire.op not in ("constant", "read"):
                ops[-1].attributes["name" if wire.op == "register" else "sv.namehint"] = StringAttr(wire.name)

    def _instantiate(self, wire: Wire, instance: Instance) -> None:
        inner = instance.circuit
        inputs = zip(inner.used_inputs(), (self._values[operand] for operand in wire.operands), strict=True)
        outputs = [(name, _type(output)) for name, output in inner.outputs.items()]
        self.block.add_op(
            op := hw.InstanceOp(instance.name, SymbolRefAttr(inner.name), list(inputs), outputs)
        )
        self._instances[wire] = dict(zip(inner.outputs, op.results, strict=True))

    def _ops(self, wire: Wire, operands: list[SSAValue]) -> Iterator[Operation]:
        """The last gives the wire's value."""
        kind = IntegerType(wire.width)
        match wire.op, wire.detail:
            case "constant", int(value):
                yield _constant(value, kind)
            case "register", initial:
                yield from self._register(wire, operands, initial if isinstance(initial, int) else None)
            case "read", int(depth):
                yield from self._memory(wire, operands, depth)
            case "extract", int(low):
                yield comb.ExtractOp(operands[0], IntegerAttr(low, i32), kind)
            case "icmp", str(predicate):
                yield comb.ICmpOp(operands[0], operands[1], predicate)
            case "concat", _:
                yield comb.ConcatOp(operands, kind)
            case "replicate", _:
                yield comb.ReplicateOp(operands[0], kind)
            case "mux", _:
                yield comb.MuxOp(operands[0], operands[1], operands[2])
            case op, _:
                yield _VARIADIC[op](operands) if op in _VARIADIC else _BINARY[op](operands[0], operands[1])

    def _register(self, wire: Wire, operands: list[SSAValue], initial: int | None) -> Iterator[Operation]:
        (value, enable), reset = operands, None
        if initial is not None:
            yield (constant := _constant(initial, IntegerType(wire.width)))
            reset = self._values[self._circuit.reset], constant.results[0]
        register = seq.CompRegOp(value, self._values[self._circuit.clock], reset)
        if wire.operands[1].value != 1:
            yield (held := comb.MuxOp(enable, value, register.data))
            register.operands[0] = held.result
        yield register

    def _memory(self, wire: Wire, operands: list[SSAValue], depth: int) -> Iterator[Operation]:
        """xDSL does not know CIRCT's memories, so these ops have the generic form."""
        read, write, data, enable = operands
        kind = builtin.UnregisteredAttr.with_name_and_type("seq.hlmem", True)(
            "seq.hlmem", True, False, f"{depth}x{data.type}"
        )

        def unknown(
            name: str, operands: list[SSAValue], results: list[Attribute], /, **properties: Attribute
        ) -> Operation:
            return builtin.UnregisteredOp.with_name(name).create(
                operands=operands, result_types=results, properties=properties
            )

        clock, reset = self._values[self._circuit.clock], self._values[self._circuit.reset]
        yield (memory := unknown("seq.hlmem", [clock, reset], [kind], name=StringAttr(wire.name or "memory")))
        yield unknown("seq.write", [memory.results[0], write, data, enable], [], latency=IntegerAttr(1, 64))
        sizes = builtin.DenseArrayBase.from_list(i32, [1, 1, 0])
        yield unknown(
            "seq.read",
            [memory.results[0], read],
            [data.type],
            latency=IntegerAttr(0, 64),
            operandSegmentSizes=sizes,
        )


def _constant(value: int, kind: IntegerType) -> Operation:
    return hw.ConstantOp.create(properties={"value": IntegerAttr(value, kind)}, result_types=[kind])
