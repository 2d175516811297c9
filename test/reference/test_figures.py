import itertools
from collections import Counter
from dataclasses import replace

import pytest

from support import corpus_files, expected, load_example, load_function, random_inputs
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine
from sure_ir.reference import evaluate
from sure_ir.reference.figures import Figures, Timeline
from sure_ir.reference.graph import Graph
from sure_ir.reference.numerics import operation


def timeline(system, *rows):
    """The free schedule, or the one whose time has a dimension for each row of coefficients."""
    if not rows:
        return Timeline.free(Graph(system, 10**6))
    time = tuple(Affine.sum(zip(system.indices, row, strict=True)) for row in rows)
    timed = system.with_definitions(replace(definition, time=time) for definition in system.definitions)
    return Timeline.scheduled(Graph(timed, 10**6))


def only_system(function):
    (system,) = function.systems
    return system.specialized()


@pytest.mark.parametrize("path", corpus_files())
def test_corpus(path):
    system, record = only_system(load_function(path)), expected(path)
    legal = [entry for entry in record["linear"] if entry["verdict"] == "legal"]
    for entry in [record["free"], *legal]:
        figures = (timeline(system, entry["tau"]) if "tau" in entry else timeline(system)).figures()
        assert (figures.peak_live, figures.latency, figures.work) == (
            entry["peakLiveValues"],
            entry["latency"],
            entry["work"],
        )


@pytest.mark.parametrize(
    ("rows", "slack", "latency", "peak"),
    [
        ((), 1, 2, 4),
        (([1, 1],), 1, 5, 2),
        (([2**31, 3],), 3, 3 * 2**31 + 4, 1),
        (([0, 1], [5, 0]), 4, 8, 4),
        (([-1, 0], [0, 1]), 1, 8, 1),
    ],
)
def test_copy(rows, slack, latency, peak):
    system = only_system(load_example("copy", {"N": 4}))
    assert timeline(system, *rows).figures() == Figures(4, slack, latency, 8, peak, {"x": peak})


def test_an_empty_domain_costs_nothing():
    system = only_system(load_example("jacobi2d", {"T": 0}))
    for each in (timeline(system), timeline(system, [1, 0, 0])):
        assert each.figures() == Figures(0, None, 0, 0, 0, {"u": 0})


class Machine:
    """Computes one value at a time, and forgets each as soon as the last equation has read it."""

    def __init__(self, system, inputs):
        self.system, self.inputs, self.store = system, inputs, {}
        self.equations = {
            (equation.target, point): equation
            for equation in system.of_kind("equation")
            for point in itertools.product(range(-1, 7), repeat=len(system.indices))
            if system.domain_of(equation).contains(self.names(point))
        }

    def names(self, point):
        return dict(zip(self.system.indices, point, strict=True))

    def place(self, access, point):
        return tuple(index.evaluate(self.names(point)) for index in access.indices)

    def operands(self, value):
        return [(tap.source, self.place(tap, value[1])) for tap in ex.taps(self.equations[value].body)]

    def earliest(self, value, known):
        if value in self.equations and value not in known:
            known[value] = max((1 + self.earliest(other, known) for other in self.operands(value)), default=0)
        return known.get(value, 0)

    def compute(self, node, point):
        if isinstance(node, ex.Const):
            return node.value
        if isinstance(node, ex.Apply):
            return operation(node)(*(self.compute(operand, point) for operand in node.operands))
        place = self.place(node, point)
        if isinstance(node, ex.Read):
            return self.inputs[node.source][place]
        if (node.source, place) in self.equations:
            return self.store[node.source, place]
        faces = (d for d in self.system.variables[node.source] if d.kind == "input")
        face = next(face for face in faces if self.system.domain_of(face).contains(self.names(place)))
        return self.compute(face.body, place)

    def run(self, time_of):
        """Every value computed, and what the store held at each step."""
        readers = Counter(operand for value in self.equations for operand in self.operands(value))
        computed, held = {}, []
        for _, group in itertools.groupby(sorted(self.equations, key=time_of), time_of):
            fired = {value: self.compute(self.equations[value].body, value[1]) for value in group}
            computed |= fired
            self.store |= {value: number for value, number in fired.items() if readers[value]}
            held.append(Counter(variable for variable, _ in self.store))
            readers.subtract(operand for value in fired for operand in self.operands(value))
            self.store = {value: number for value, number in self.store.items() if readers[value]}
        return computed, held


@pytest.mark.parametrize(
    ("name", "params", "tau"),
    [
        ("matmul", {"M": 3, "N": 4, "K": 5}, None),
        ("matmul", {"M": 3, "N": 4, "K": 5}, (1, 1, 1)),
        ("matmul", {"M": 3, "N": 4, "K": 5}, (1, 7, 2)),
        ("jacobi2d", {"T": 3, "N": 4}, (3, 1, -1)),
        ("dtw", {}, None),
        ("conv2d", {}, None),
    ],
)
def test_running_in_schedule_order_with_eviction_reaches_the_peak(name, params, tau):
    function = load_example(name, params)
    system, inputs = only_system(function), random_inputs(function)
    machine, known = Machine(system, inputs), {}

    def time_of(value):
        return (
            sum(t * p for t, p in zip(tau, value[1], strict=True)) if tau else machine.earliest(value, known)
        )

    computed, held = machine.run(time_of)
    figures = (timeline(system, tau) if tau else timeline(system)).figures()
    assert figures.work == len(computed)
    assert figures.peak_live == max(counts.total() for counts in held)
    assert figures.peak_live_by_variable == {v: max(counts[v] for counts in held) for v, _ in computed}

    (face,) = system.of_kind("output")
    machine.store, output = computed, evaluate(function, inputs)[face.target]
    points = [point for _, point in computed if system.domain_of(face).contains(machine.names(point))]
    written = {
        tuple(s.evaluate(machine.names(p)) for s in face.subscripts): machine.compute(face.body, p)
        for p in points
    }
    assert [written[element] for element in sorted(written)] == output.ravel().tolist()
