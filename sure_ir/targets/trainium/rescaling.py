"""Turns an online softmax back into a plain one, which the method `rows` then tiles for the chip.

With a running maximum m, a sum that is multiplied by exp(m[b-1] - m[b]) at each step, and that gains terms in
exp(z - m[b]), ends as the plain sum of those terms in exp(z - m[last]): the factors telescope.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.graphs import components
from sure_ir.analysis.optima import maximum, minimum
from sure_ir.analysis.sets import Polyhedra, bounded
from sure_ir.analysis.stages.forming import independent_stage, with_steps
from sure_ir.analysis.stages.structure import combiner, reductions_in
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.affine import Affine, fresh_name, variables
from sure_ir.dialects.model import Definition, System
from sure_ir.dialects.stage.model import Buffers, Stage, StagedProgram
from sure_ir.targets.trainium.absorbing import absorbed
from sure_ir.targets.trainium.guards import fails_only_first
from sure_ir.targets.trainium.nodes import operands_of, real, replaced
from sure_ir.targets.trainium.parts import by_element, coordinates_of
from sure_ir.targets.trainium.program import TASK

_Powers = tuple[int, int] | None
"""Of exp(-m[b-1]) and of exp(-m[b]), in a value. None for 0, which has any."""
_PLAIN, _CARRIED, _RESCALED = (0, 0), (1, 0), (0, 1)


class _OtherError(Exception):
    """The recurrence is of another kind."""


def without_rescaling(program: StagedProgram) -> StagedProgram:
    """For a program without groups."""
    buffers = Buffers(program.symbols, program.tensors.values())
    if not any(map(_plain_definitions, program.stages)):
        return program

    def feeds_maximum(name: str, writers: Sequence[Stage], reader: Stage) -> bool:
        """Blocks of scores can be joined into rows only where they are computed."""
        is_plain = all(stage.is_independent for stage in writers)
        maxima = (
            n for d in _plain_definitions(reader) for n in reductions_in(d.body) if combiner(n) == "max"
        )
        return is_plain and any(name in _read_outside_sums(node) for node in maxima)

    stages: list[Stage] = []
    for stage in absorbed(program, feeds_maximum).stages:
        stages += [independent_stage(buffers, each) for each in _plain_definitions(stage)] or [stage]
    return with_steps(program, stages)


def _read_outside_sums(node: ex.Expr) -> set[str]:
    summed = ex.reads(*(each for each in reductions_in(node) if combiner(each) == "add"))
    return {read.source for read in ex.reads(node) if read not in summed}


def _plain_definitions(stage: Stage) -> list[Definition]:
    """The outputs without any variable, if the stage is an online softmax."""
    nodes = ex.walk(*(definition.body for definition in stage.system.definitions))
    is_likely = stage.structure.kind == "scan" and any(map(_decay_of, nodes))
    if not is_likely or stage.choice or set(stage.reads) & set(stage.writes):
        return []
    try:
        with bounded(TASK, stage.location):
            closed = _ClosedForms(stage.system)
            outputs = [closed.output(face) for face in stage.system.of_kind("output")]
    except _OtherError:
        return []
    return outputs if closed.has_telescoped else []


def _decay_of(node: ex.Expr) -> tuple[ex.Expr, ...]:
    """The operands, if `node` is the exponential of a variable's value subtracted from something."""
    operands = next((operands_of("sub", power) for power in operands_of("exp", node)), ())
    return operands if operands and isinstance(operands[1], ex.Tap) else ()


@dataclass(frozen=True)
class _Value:
    indices: tuple[str, ...]
    body: ex.Expr

    def at(self, tap: ex.Tap) -> ex.Expr:
        return ex.substitute(self.body, dict(zip(self.indices, tap.indices, strict=True)))


class _ClosedForms:
    """Each variable as an expression, with a first-order recurrence as a reduction up to its own position."""

    def __init__(self, system: System) -> None:
        self.has_telescoped = False
        self._values: dict[str, _Value] = {}
        self._maxima: dict[str, _Value] = {}
        """These stay taps until the sums have been restated."""
        self._runs: dict[str, tuple[int, range]] = {}
        """For a recurrence: the subscript that it runs along, and its values there."""
        sources = variable_sources(system)
        for name, *others in components(sources):
            if others:
                raise _OtherError
            definitions = system.variables[name]
            if name not in sources[name]:
                self._values[name] = self._cases(definitions)
                continue
            value = self._reduction(name, definitions)
            is_maximum = isinstance(value.body, ex.Reduce) and combiner(value.body) == "max"
            (self._maxima if is_maximum else self._values)[name] = value

    def _inlined(self, root: ex.Expr) -> ex.Expr:
        def value(node: ex.Expr) -> ex.Expr:
            if isinstance(node, ex.Tap) and node.source in self._values:
                return self._values[node.source].at(node)
            if (
                isinstance(node, ex.If)
                and isinstance(tap := node.then, ex.Tap)
                and tap.source in self._maxima
            ):
                # A fill value that repeats the seed.
                seed = self._maxima[tap.source].body.children[0]
                return tap if node.otherwise == seed and self._has_started(node, tap) else node
            return node

        return ex.rewrite(root, value)

    def _has_started(self, node: ex.If, tap: ex.Tap) -> bool:
        position, values = self._runs[tap.source]
        name = (tap.indices[position] + 1).name
        return name is not None and fails_only_first(node.condition, name, values)

    def _cases(self, definitions: Sequence[Definition]) -> _Value:
        *cases, last = sorted(definitions, key=lambda definition: isinstance(definition.body, ex.Const))
        body = last.body
        for case in reversed(cases):
            point = case.at(variables(last.indices))
            body = ex.choose(case.domain.substitute(point), ex.substitute(case.body, point), body)
        return _Value(last.indices, self._inlined(body))

    def _reduction(self, name: str, definitions: Sequence[Definition]) -> _Value:
        own = [(d, tap) for d in definitions for tap in ex.taps(d.body) if tap.source == name]
        (definition, before), *others = own
        indices = definition.indices
        lags = [Affine.of(index) - form for index, form in zip(indices, before.indices, strict=True)]
        if others or [lag for lag in lags if lag != Affine()] != [Affine.of(1)]:
            raise _OtherError
        position = lags.index(Affine.of(1))
        points = Polyhedra().set(indices, definition.domain)
        firsts = points.subtract(
            Polyhedra().set(indices, definition.domain.substitute(definition.at(before.indices)))
        )
        if (
            firsts.is_empty()
            or (start := minimum(firsts, position).to_python()) != maximum(firsts, position).to_python()
        ):
            raise _OtherError
        self._runs[name] = position, range(start, maximum(points, position).to_python() + 1)
        step, seeds = self._inlined(definition.body), {d.body for d in definitions if d is not definition}
        for node in list(ex.walk(step)):
            if isinstance(node, ex.If) and node.then == before and self._has_started(node, before):
                step, seeds = replaced(step, node, before), seeds | {node.otherwise}
        if len(seeds) != 1 or not isinstance(seed := seeds.pop(), ex.Const):
            raise _OtherError
        axis = fresh_name(indices[position], [*indices, *(node.axis for node in reductions_in(step))])
        step = replaced(step, before, ex.Accumulator(axis, type=before.type))
        step = ex.substitute(step, {indices[position]: Affine.of(axis)})
        stop = Affine.of(indices[position]) + 1
        return _Value(indices, ex.Reduce(axis, (Affine.of(start),), (stop,), seed, step, type=before.type))

    def output(self, face: Definition) -> Definition:
        body = ex.rewrite(self._inlined(face.body), self._telescoped)
        while taps := ex.taps(body):
            body = replaced(body, taps[0], self._maxima[taps[0].source].at(taps[0]))
        result = by_element(replace(face, body=body), coordinates_of(face), may_divide=True)
        if result is None or len(result.domain.pieces) != 1:
            raise _OtherError
        # A result for each step of the recurrence would take every earlier step again.
        if any(
            not n.bound_names <= n.step.names.intersection(result.indices) for n in reductions_in(result.body)
        ):
            raise _OtherError
        return result

    def _telescoped(self, node: ex.Expr) -> ex.Expr:
        if not isinstance(node, ex.Reduce) or node.seed != real(0) or len(node.stops) > 1:
            return node
        axis, bound = Affine.of(node.axis), {inner.axis for inner in reductions_in(node.step)}
        for decay in ex.walk(node.step):
            before, now = _decay_of(decay) or (None, None)
            if not isinstance(now, ex.Tap) or now.source not in self._maxima or node.axis in bound:
                continue
            is_step = now.indices[self._runs[now.source][0]] == axis and now.names.isdisjoint(bound)
            if not is_step or sum(node.axis in index.names for index in now.indices) > 1:
                continue
            if before == ex.substitute(now, {node.axis: axis - 1}) and _Scaling(decay, now).keeps(node):
                self.has_telescoped = True
                last = ex.substitute(now, {node.axis: node.stops[0] - 1})
                return replace(node, step=replaced(replaced(node.step, decay, real(1)), now, last))
        return node


@dataclass(frozen=True)
class _Scaling:
    """Follows the powers of the two scales through a step, as one follows units through a formula."""

    decay: ex.Expr
    now: ex.Tap

    def keeps(self, node: ex.Reduce) -> bool:
        """Whether each term of the step ends in the scale of this step."""
        try:
            return self._powers(node.step, {node.accumulator.free_name: _CARRIED}) == _RESCALED
        except _OtherError:
            return False

    def _is_plain(self, node: ex.Expr, carried: Mapping[str, _Powers]) -> bool:
        return node.names.isdisjoint(carried) and all(tap.source != self.now.source for tap in ex.taps(node))

    def _powers(self, node: ex.Expr, carried: Mapping[str, _Powers]) -> _Powers:
        """`carried` has those of the accumulators."""
        if self._is_plain(node, carried):
            return None if node == real(0) else _PLAIN
        if isinstance(node, ex.Accumulator):
            return carried[node.free_name]
        if node == self.decay:
            return -1, 1
        if (operands := _decay_of(node)) and operands[1] == self.now and self._is_plain(operands[0], carried):
            return _RESCALED
        if isinstance(node, ex.Reduce):
            name, seed = node.accumulator.free_name, self._powers(node.seed, carried)
            first = _agreed(seed, self._powers(node.step, {**carried, name: seed}))
            return _agreed(first, self._powers(node.step, {**carried, name: first}))
        op, each = getattr(node, "op", None), [self._powers(child, carried) for child in node.children]
        if isinstance(node, ex.If) or op in ("add", "sub", "convert"):
            return _agreed(*each)
        if op == "mul":
            left, right = each
            return left and right and (left[0] + right[0], left[1] + right[1])
        if op == "div" and each[1] == _PLAIN:
            return each[0]
        raise _OtherError


def _agreed(*each: _Powers) -> _Powers:
    if len(distinct := set(filter(None, each))) > 1:
        raise _OtherError
    return next(iter(distinct), None)
