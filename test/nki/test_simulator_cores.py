"""Launches on two cores: what they share, how they meet, and their races."""

import threading

import numpy as np
import pytest

from support.kernels import assert_refused, in_each_simulator, kernel_text

X = np.arange(16, dtype=np.float32).reshape(2, 8)


def on_a_pair(body):
    start = "me = nl.program_id(0); t = nl.load(x[me : me + 1]); u = sbuf(1, 8)\n"
    shared = "nl.ndarray((2, 8), nl.float32, nl.shared_hbm)"
    return kernel_text(f"{start}out = {shared}; scratch = {shared}\n{body}")


@in_each_simulator
@pytest.mark.parametrize("cores", [1, 2])
def test_work_is_split_by_program_id(run, cores):
    body = """
        out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)
        for row in range(nl.program_id(0), 2, nl.num_programs(0)):
            nisa.dma_copy(out[row], nl.add(nl.load(x[row : row + 1]), nl.program_id(0)))
        return out"""
    np.testing.assert_array_equal(
        run(kernel_text(body), "kernel", X, cores=cores), np.add(X, [[0], [cores - 1]])
    )


@in_each_simulator
def test_sendrecv_swaps_tiles(run):
    source = on_a_pair(
        "for k in range(3):\n"
        "    nisa.sendrecv(t, u, 1 - me, 1 - me, 0)\n"
        "    nisa.tensor_scalar(t, u, nl.multiply, 2.0)\n"
        "nisa.dma_copy(out[me], t)\nreturn out"
    )
    np.testing.assert_array_equal(run(source, "kernel", X, cores=2), 8 * X[::-1])


@in_each_simulator
def test_barriers_order_shared_memory(run):
    source = on_a_pair(
        "for k in range(3):\n"
        "    nisa.dma_copy(scratch[me], t)\n"
        "    nisa.core_barrier(scratch, (0, 1))\n"
        "    nisa.dma_copy(t, scratch[1 - me])\n"
        "    nisa.core_barrier(scratch, (0, 1))\n"
        "nisa.dma_copy(out[me], t)\nreturn out"
    )
    np.testing.assert_array_equal(run(source, "kernel", X, cores=2), X[::-1])


@in_each_simulator
def test_private_hbm_is_not_shared(run):
    source = on_a_pair(
        "own = nl.ndarray((8,), nl.float32, nl.private_hbm)\n"
        "nisa.dma_copy(own, t); nisa.core_barrier(out, (0, 1)); nisa.dma_copy(out[me], own)\nreturn out"
    )
    np.testing.assert_array_equal(run(source, "kernel", X, cores=2), X)


WRITE, READ = "nisa.dma_copy(scratch[me], t)", "nisa.dma_copy(u, scratch[1 - me])"
BARRIER = "nisa.core_barrier(scratch, (0, 1))"
SWAP = "nisa.sendrecv(t, u, 1 - me, 1 - me, 0)"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("nisa.dma_copy(out[0], u)", "race: core 1 writes element [0, 0]"),
        (f"if me == 0: {WRITE}\nelse: {READ}", "race: core 1 reads element [0, 0]"),
        (f"if me == 0: {READ}\nelse: {WRITE}", "which core 0 read"),
        (f"{WRITE}; nisa.core_barrier(out, (0, 1))\n{READ}", "race"),
        (f"{WRITE}; {SWAP}\n{READ}", "race"),
        (f"{WRITE}; {BARRIER}; {READ}; {WRITE}", "race"),
        (f"{BARRIER}\nnisa.dma_copy(scratch[0], t)", "race: core 0 writes"),
        (f"if me == 0: {BARRIER}", "deadlock: core 0 waits at a core_barrier, which core 1 never reaches"),
        (f"if me == 1: {SWAP}", "deadlock: core 1 waits at a sendrecv"),
        ("nisa.sendrecv(t, u, 1 - me, 1 - me, me)", "on pipe 1, and core 0 at a sendrecv on pipe 0"),
        ("nisa.sendrecv(t, u, me, me, 0)", "can only exchange with core 1"),
        ("nisa.sendrecv(t, u[:, :4], 1 - me, 1 - me, 0)", "must be alike"),
        ("nisa.sendrecv(t[:, me:], u[:, me:], 1 - me, 1 - me, 0)", "core 0 sends float32 of shape (1, 8)"),
        ("nisa.sendrecv(t, psum(1, 8), 1 - me, 1 - me, 0)", "dst must be in SBUF"),
        ("nisa.sendrecv(sbuf(1, 257), sbuf(1, 257), 1 - me, 1 - me, 0, nisa.dma_engine.gpsimd_dma)", "256"),
        ("nisa.core_barrier(t, (0, 1))", "data must be in shared HBM"),
        ("nisa.core_barrier(out, (0,))", "cores must be (0, 1)"),
        ("nisa.core_barrier((out, scratch)[me], (0, 1))", "on another tensor"),
        ("nl.ndarray((1 + me,), nl.float32, nl.shared_hbm)", "core 1 makes a shared float32 tensor"),
        ("return (out, scratch)[me]", "the same shared tensors"),
        ("for k in nl.dynamic_range(me): pass\nreturn x", "the same device loops"),
        (f"t[:, 8 * me]  # <-\n{BARRIER}", "index 8 is out of range"),
        (
            "v = nl.ndarray((1, 8), nl.float32)  # <-\n"
            "nisa.sendrecv(v if me else t, u, 1 - me, 1 - me, 0); nisa.dma_copy(out[me], u)\nreturn out",
            "element [0, 0] of the result is undefined",
        ),
    ],
)
def test_refused(body, message):
    threads = threading.active_count()
    assert_refused(on_a_pair(body), message, X, cores=2)
    assert threading.active_count() == threads
