"""Steps a processor array cycle by cycle.

A processor sees only the shift registers at the ends of its links, the input ports that name it in this
cycle, and what it has itself computed in this cycle. The equations serve only as its program.
"""

import math
import operator
from collections import defaultdict, deque
from itertools import product

import numpy as np

from support import DTYPES, random_inputs, shape_of
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Domain

OPERATIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", *ex.COMPARISONS)},
    "div": operator.truediv,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "select": lambda condition, then, otherwise: then if condition else otherwise,
    "convert": lambda value: value,
}
REACH = range(-3, 10)
"""Every index of the systems that are stepped lies in here."""


def dominant_inputs(function):
    """Random, with a heavy diagonal: it keeps a factorisation free of NaN, which would hide a wrong value."""
    inputs = random_inputs(function)
    for matrix in (values for values in inputs.values() if values.ndim == 2):
        np.fill_diagonal(matrix, matrix.diagonal() + 10)
    return inputs


def points_of(indices, domain):
    grid = dict(zip(indices, np.meshgrid(*[REACH] * len(indices), indexing="ij", sparse=True), strict=True))
    inside = np.broadcast_to(domain.contains(grid), [len(REACH)] * len(indices))
    return [dict(zip(indices, map(int, row + REACH.start), strict=True)) for row in np.argwhere(inside)]


def at(forms, point):
    return tuple(form.evaluate(point) for form in forms)


def value_of(node, point, access):
    if isinstance(node, ex.Access):
        return access(node)
    if isinstance(node, ex.Apply):
        value = OPERATIONS[node.op](*(value_of(operand, point, access) for operand in node.operands))
    else:
        value = node.value if isinstance(node, ex.Const) else node.index.evaluate(point)
    return DTYPES.get(node.type, bool)(value)


class Machine:
    """`system` has its times, and numbers for its parameters."""

    def __init__(self, system, array, inputs):
        self.system, self.array, self.inputs = system, array, inputs
        self.program = defaultdict(lambda: defaultdict(dict))
        for equation in system.of_kind("equation"):
            for point in points_of(system.indices, system.domain_of(equation)):
                work = self.program[equation.time[0].evaluate(point)][at(array.allocation, point)]
                assert equation.target not in work, "two points share a processor and a cycle"
                work[equation.target] = equation, point
        self.processors = {processor for cycle in self.program.values() for processor in cycle}
        self.busy = sum(map(len, self.program.values()))
        lengths = defaultdict(int)
        for link in array.links:
            wire = link.variable, link.direction
            lengths[wire] = max(lengths[wire], math.ceil(link.delay / array.period))
        self.phases = {
            (processor, variable): cycle % array.period
            for cycle, everywhere in self.program.items()
            for processor, work in everywhere.items()
            for variable in work
        }
        self.registers = {
            processor: {wire: deque([None] * length, length) for wire, length in lengths.items()}
            for processor in self.processors
        }
        self.entering = {
            (port.cycle.evaluate(point), at(port.processor, point), port.variable, port.vector): self._given(
                port.face, point
            )
            for port, point in self._uses(array.inputs)
        }

    def run(self):
        leaving, left = defaultdict(list), {}
        for port, point in self._uses(self.array.outputs):
            key = port.tap, tuple(point.values())
            if port.processor is None:
                left[key] = self._passed_by(port.tap, point)
            else:
                leaving[port.cycle.evaluate(point)].append((at(port.processor, point), port.variable, key))
        first, last = self.array.span
        for cycle in range(first, last + 1):
            computed = {processor: self._fire(cycle, processor) for processor in self.processors}
            left |= {key: computed[processor][variable] for processor, variable, key in leaving[cycle]}
            for processor, wires in self.registers.items():
                for (variable, direction), register in wires.items():
                    sender = tuple(map(operator.sub, processor, direction))
                    if self.phases.get((sender, variable)) == cycle % self.array.period:
                        register.appendleft(computed.get(sender, {}).get(variable))
        return self._outputs(left)

    def _fire(self, cycle, processor):
        work, values = self.program[cycle][processor], {}

        def compute(variable):
            if variable not in values:
                equation, point = work[variable]
                values[variable] = value_of(equation.body, point, lambda tap: operand(equation, point, tap))
            return values[variable]

        def operand(equation, point, tap):
            target = dict(zip(point, at(tap.indices, point), strict=True))
            vector = tuple(point[index] - target[index] for index in point)
            if (cycle, processor, tap.source, vector) in self.entering:
                return self.entering[cycle, processor, tap.source, vector]
            direction = tuple(map(operator.sub, processor, at(self.array.allocation, target)))
            source = next(d for d in self.system.variables[tap.source] if d.time)
            delay = cycle - source.time[0].evaluate(target)
            if delay == 0 and not any(direction):
                return compute(tap.source)
            assert any(
                (tap.source, direction, delay) == tuple(vars(link).values()) for link in self.array.links
            )
            value = self.registers[processor][tap.source, direction][(delay - 1) // self.array.period]
            assert value is not None, f"nothing has arrived for {tap} of '{equation.target}' at {point}"
            return value

        for variable in work:
            compute(variable)
        return values

    def _uses(self, ports):
        for port in ports:
            yield from product([port], points_of(port.face.indices, Domain.where(*port.points)))

    def _given(self, face, point):
        return value_of(face.body, point, lambda read: self.inputs[read.source][at(read.indices, point)])

    def _passed_by(self, tap, point):
        target = dict(zip(point, at(tap.indices, point), strict=True))
        faces = (d for d in self.system.variables[tap.source] if d.kind == "input")
        (face,) = (d for d in faces if self.system.domain_of(d).contains(target))
        return self._given(face, target)

    def _outputs(self, left):
        outputs = {t.name: np.zeros(shape_of(t), DTYPES[t.element]) for t in self.system.outputs}
        for face in self.system.of_kind("output"):
            for point in points_of(face.indices, self.system.domain_of(face)):
                outputs[face.target][at(face.subscripts, point)] = value_of(
                    face.body, point, lambda tap, point=point: left[tap, tuple(point.values())]
                )
        return outputs
