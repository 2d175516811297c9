"""Threads, scratch memory, interrupts and forks."""

import gc
import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from support.native import function_of, kernel_of, parallel, tensor
from sure_ir import SureError
from sure_ir.targets.cpu.compile import llvm_text
from sure_ir.targets.cpu.host import cpu_target


@pytest.fixture(scope="module")
def wavefront():
    """Each row needs all of the row before, and passes through 16 MB of scratch for each thread."""
    row = """
        %scratch = memref.alloca() : memref<4000000xi32>
        %next = arith.addi %i, %c1 : index
        %j = arith.remsi %next, %N : index
        %a = memref.load %Z[%before, %i] : $Z
        %b = memref.load %Z[%before, %j] : $Z
        %slot = arith.remsi %t, %c2 : index
        %same = arith.andi %t, %c1 : index
        memref.store %a, %scratch[%slot] : memref<4000000xi32>
        %back = memref.load %scratch[%same] : memref<4000000xi32>
        %sum = arith.addi %back, %b : i32
        %old = memref.load %Z[%t, %i] : $Z
        %new = arith.addi %old, %sum : i32
        memref.store %new, %Z[%t, %i] : $Z"""
    body = f"""scf.for %t = %c1 to %T step %c1 {{
          %before = arith.subi %t, %c1 : index
          {parallel("%i", "%c0", "%N", "%c1", row)}
        }}"""
    return kernel_of(*function_of(body, [], [tensor("Z", "i32", "T", "N")], ["T", "N"], updated=["Z"]))


def wavefront_is_right(kernel, threads, steps=40, width=3001, seed=0):
    initial = np.random.default_rng(seed).integers(100, size=(steps, width), dtype=np.int32)
    wanted = initial.copy()
    for t in range(1, steps):
        wanted[t] += wanted[t - 1] + np.roll(wanted[t - 1], -1)
    return np.array_equal(kernel(threads, Z=initial)["Z"], wanted)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("width", [1, 3, 3001])
def test_each_iteration_runs_once_between_barriers(wavefront, threads, width):
    assert wavefront_is_right(wavefront, threads, width=width)


def test_nested_parallel_loops_with_steps_and_empty_ranges():
    inner = """%row = arith.addi %i, %c4 : index
        %old = memref.load %Z[%row, %j] : $Z
        %new = arith.addi %old, %one : i32
        memref.store %new, %Z[%row, %j] : $Z"""
    body = "%one = arith.constant 1 : i32\n%low = arith.constant -4 : index"
    body += parallel("%i", "%low", "%c8", "%c3", parallel("%j", "%c0", "%i", "%c2", inner))
    body += parallel("%i", "%c8", "%c0", "%c1", "memref.store %one, %Z[%c0, %c0] : $Z")
    kernel = kernel_of(*function_of(body, [], [tensor("Z", "i32", 12, 8)], updated=["Z"]))
    wanted = np.zeros((12, 8), np.int32)
    wanted[6, 0] = wanted[9, 0:5:2] = 1
    np.testing.assert_array_equal(kernel(3, Z=np.zeros_like(wanted))["Z"], wanted)


def test_callers_with_small_stacks_share_the_pool(wavefront):
    previous = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(4) as callers:
            assert all(callers.map(lambda seed: wavefront_is_right(wavefront, 2, seed=seed), range(16)))
    finally:
        threading.stack_size(previous)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_threads(wavefront):
    assert wavefront_is_right(wavefront, 3)
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(60)
            right = wavefront_is_right(wavefront, 3)
            has_workers = not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) >= 3
            os._exit(0 if right and has_workers else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert wavefront_is_right(wavefront, 3)


def scratch_user(in_parallel):
    """Touches every page of N x N numbers."""
    body = """
        %m = memref.alloc(%N, %N) : memref<?x?xi32>
        scf.for %i = %c0 to %N step %c1 {
          %value = arith.index_cast %i : index to i32
          memref.store %value, %m[%i, %i] : memref<?x?xi32>
        }
        %last = arith.subi %N, %c1 : index
        %kept = memref.load %m[%last, %last] : memref<?x?xi32>
        memref.store %kept, %Z[%k] : $Z
        memref.dealloc %m : memref<?x?xi32>"""
    loop = (
        parallel("%k", "%c0", "%c4", "%c1", body)
        if in_parallel
        else f"scf.for %k = %c0 to %c4 step %c1 {{{body}}}"
    )
    return kernel_of(*function_of(loop, [], [tensor("Z", "i32", 4)], ["N"]))


@pytest.mark.parametrize("in_parallel", [False, True])
def test_running_out_of_memory_is_an_error(in_parallel):
    kernel = scratch_user(in_parallel)
    for size in (2**29, 2**32):  # the second wraps round to 0 bytes
        with pytest.raises(SureError, match="not enough memory"):
            kernel(2, sizes={"N": size})
    assert kernel(2, sizes={"N": 9})["Z"].tolist() == [8] * 4


def test_scratch_is_kept_between_calls():
    kernel = scratch_user(in_parallel=False)
    kernel(sizes={"N": 3000})
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        kernel(sizes={"N": 3000})
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 200


LONG_CHAIN = """
    %start = arith.constant 0.3 : f64
    %end = scf.for %i = %c0 to %N step %c1 iter_args(%x = %start) -> (f64) {
      %y = math.cos %x : f64
      scf.yield %y : f64
    }
    memref.store %end, %Z[%k] : $Z"""


@contextmanager
def interrupted_soon(handler):
    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    "handler, error", [(signal.default_int_handler, KeyboardInterrupt), (lambda *_: None, SureError)]
)
def test_ctrl_c_ends_a_run_and_the_kernel_works_afterwards(handler, error):
    body = parallel("%k", "%c0", "%c4", "%c1", LONG_CHAIN)
    kernel = kernel_of(*function_of(body, [], [tensor("Z", "f64", 4)], ["N"]))
    unfinished = np.zeros(4)
    with interrupted_soon(handler), pytest.raises(error):
        kernel(2, sizes={"N": 2**32}, out={"Z": unfinished})
    assert not unfinished.any()
    np.testing.assert_allclose(kernel(2, sizes={"N": 1})["Z"], np.cos(0.3))


def test_only_outer_loops_poll():
    body = """scf.for %i = %c0 to %N step %c1 {
          scf.for %j = %c0 to %N step %c1 {
            %x = memref.load %Z[%i, %j] : $Z
            %y = scf.for %k = %c0 to %c3 step %c1 iter_args(%power = %x) -> (f32) {
              %next = arith.mulf %power, %x : f32
              scf.yield %next : f32
            }
            memref.store %y, %Z[%i, %j] : $Z
          }
        }"""
    text = llvm_text(*function_of(body, [], [tensor("Z", "f32", "N", "N")], ["N"]), cpu_target("avx512"))
    assert "load atomic volatile" in text
    assert "fmul <16 x float>" in text  # a poll in the loop over j would prevent this


def test_dropping_one_kernel_leaves_the_others_and_the_pool(wavefront):
    assert scratch_user(in_parallel=True)(2, sizes={"N": 5})["Z"].tolist() == [4] * 4
    gc.collect()
    assert wavefront_is_right(wavefront, 2)
