"""Puts order and storage together, and tries the variants of a system that may need less memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from sure_ir.analysis.bodies import variable_sources
from sure_ir.analysis.dependences import Dataflow, Dependence, effort
from sure_ir.analysis.graphs import components
from sure_ir.analysis.planning.folding import cell_count
from sure_ir.analysis.planning.ordering import order_loops
from sure_ir.analysis.planning.rewriting import with_chains, with_snapshots
from sure_ir.analysis.planning.storage import fold_storage, footprint, homes, vacating
from sure_ir.diagnostics import SureError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import Definition, System

_TASK = "plan loops for"


def plan_lean(system: System, tile: dict[str, int]) -> System:
    """Order the definitions of a lean system, in tiles of the given size for each index, and fold it."""

    def is_tiled(node: ex.Reduce, _: Definition) -> bool:
        return node.axis in tile and (node.trip_count is None or node.trip_count > tile[node.axis])

    with effort(_TASK, system):
        flow = Dataflow(with_chains(system, is_tiled))
        try:
            planned = _plan(flow, tile)
        except SureError:
            # The fault may lie only in reading an output before it is overwritten.
            if not flow.initial_reads:
                raise
            planned = _plan(Dataflow(with_snapshots(flow.system)), tile)
        planned = _smaller(planned, partial(_with_streamed_reductions, planned, tile), saving=0.5)
        return _smaller(planned, partial(_working_in_outputs, planned, tile), saving=0)


def _plan(flow: Dataflow, tile: dict[str, int], extra: Sequence[Dependence] = ()) -> System:
    return fold_storage(order_loops(flow, tile, extra), flow)


def _smaller(planned: System, variant: Callable[[], System], saving: float) -> System:
    """The variant, if there is one and it saves more than that part of the memory."""
    if footprint(planned):
        with suppress(SureError), effort(_TASK, planned):
            if footprint(other := variant()) < (1 - saving) * footprint(planned):
                return other
    return planned


def _with_streamed_reductions(planned: System, tile: dict[str, int]) -> System:
    """Let a reduction take each value as it is made, instead of all of them afterwards."""
    buffered = {storage.variable for storage in planned.storage if storage.extents}
    cycles = {name: set(cycle) for cycle in components(variable_sources(planned)) for name in cycle}

    def reads_buffer(node: ex.Reduce, owner: Definition) -> bool:
        earlier = buffered if owner.is_output else buffered - cycles[owner.target]
        return any(tap.source in earlier and node.axis in tap.names for tap in ex.taps(node.step))

    chained = with_chains(planned, reads_buffer)
    return planned if chained is planned else _plan(Dataflow(chained), tile)


def _working_in_outputs(planned: System, tile: dict[str, int]) -> System:
    """Write the results so late that the largest buffer can live in an output until then."""
    flow = Dataflow(planned)
    for storage in sorted(planned.storage, key=lambda storage: -cell_count(storage.extents)):
        for home in homes(flow, storage.variable) if storage.extents else ():
            # A small window onto a large output is better kept as it is.
            if len(storage.extents) >= len(home.cell) and (extra := vacating(flow, home)):
                return _plan(flow, tile, extra)
    return planned
