"""How the two cores of a launch exchange tiles and order their use of shared HBM."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sure_ir.diagnostics import SureError
from sure_ir.nki.simulator import memory
from sure_ir.nki.simulator.core import Core, issue
from sure_ir.nki.simulator.enums import ANY_ENGINE, GPSIMD, SHARED_HBM, DmaEngine, Engine, check_member
from sure_ir.nki.simulator.isa.dma import endpoint
from sure_ir.nki.simulator.operands import IN_SBUF, check_destination, tensor
from sure_ir.nki.simulator.scalars import HANDLE, NkiInstruction, integer
from sure_ir.nki.simulator.tensor import Tensor

_GPSIMD_DMA_WIDTH = 256
_SEQUENCERS = tuple(engine for engine in Engine if engine not in (Engine.dma, ANY_ENGINE))


def sendrecv(
    src: Tensor,
    dst: Tensor,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    dma_engine: DmaEngine = DmaEngine.dma,
    name: str | None = None,
) -> NkiInstruction:
    core = _issue_on_a_pair()
    src, dst = endpoint(core, src, "src", IN_SBUF), endpoint(core, dst, "dst", IN_SBUF)
    other = 1 - core.rank
    if (send_to_rank, recv_from_rank) != (other, other):
        raise SureError(
            f"core {core.rank} can only exchange with core {other}, "
            f"but the ranks are {send_to_rank!r} and {recv_from_rank!r}"
        )
    if src.is_indirect() or dst.is_indirect():
        raise SureError("src and dst cannot have run-time indices")
    if _form(src) != _form(dst):
        raise SureError(f"src is {_form(src)} and dst is {_form(dst)}; they must be alike")
    check_member(dma_engine, "dma_engine", tuple(DmaEngine))
    if dma_engine is DmaEngine.gpsimd_dma and src.layout.width > _GPSIMD_DMA_WIDTH:
        raise SureError(
            f"gpsimd_dma moves at most {_GPSIMD_DMA_WIDTH} elements of a partition, not {src.layout.width}"
        )
    check_destination(dst, src)
    core.tally.charge_transfer(dst, src)
    sent = memory.rearranged(memory.read_bits(core, src), np.copy) if core.computes else None
    occasion = f"a sendrecv on pipe {integer(pipe_id, 'pipe_id')}"
    form, received = core.device.turns.meet(core.rank, occasion, (_form(src), sent))
    if form != _form(dst):
        raise SureError(f"core {other} sends {form}, but dst is {_form(dst)}")
    if core.computes:
        memory.write_bits(core, dst, received)
    return HANDLE


def core_barrier(
    data: Tensor, cores: Sequence[int], engine: Engine = GPSIMD, name: str | None = None
) -> NkiInstruction:
    core = _issue_on_a_pair()
    storage = tensor(core, data, "data", (SHARED_HBM,)).storage
    check_member(engine, "engine", _SEQUENCERS)
    if sorted(cores) != [0, 1]:
        raise SureError(f"cores must be (0, 1), not {cores}")
    core.tally.end_phase(at_barrier=True)
    turns = core.device.turns
    # The core that arrives last forgets the earlier accesses, before either of them can make a new one.
    if storage.accesses is not None and turns.is_awaited(core.rank):
        storage.accesses = storage.new_marks(0)
    if turns.meet(core.rank, "a core_barrier", storage) is not storage:
        raise SureError(f"this barrier is on {storage}, but the other core's is on another tensor")
    return HANDLE


def _issue_on_a_pair() -> Core:
    core = issue()
    if core.device.core_count != 2:
        raise SureError("this needs a launch on two cores", hint="guard it with `if nl.num_programs(0) == 2`")
    return core


def _form(view: Tensor) -> str:
    return f"{view.dtype} of shape {view.shape} with free axes {[list(axis) for axis in view.layout.free]}"
