"""After its first few dozen, a process checks and compiles programs in children, and so keeps no memory."""

import ctypes
import gc
import os
import platform
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import binding

import sure_ir
from support import EXAMPLES
from sure_ir.driver import isolation

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def in_children(monkeypatch):
    sure_ir.load(EXAMPLES / "copy.sure", {"N": 99}).compile()
    monkeypatch.setattr(isolation, "TASKS_IN_PROCESS", 0)


def copies(count):
    values = np.arange(float(count))
    return sure_ir.load(EXAMPLES / "copy.sure", {"N": count}).compile()(values)["Y"].tolist()


def allocated_bytes():
    class Statistics(ctypes.Structure):
        _fields_ = (
            ("before", ctypes.c_size_t * 7),
            ("in_use", ctypes.c_size_t),
            ("after", ctypes.c_size_t * 2),
        )

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Statistics
    gc.collect()
    return mallinfo().in_use


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc what is allocated")
def test_a_dropped_kernel_leaves_nothing_allocated():
    copies(100)
    before = allocated_bytes()
    for count in range(101, 111):
        assert copies(count) == list(range(count))
    assert (allocated_bytes() - before) / 10 < 8192


def test_threads_may_compile_at_once():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(copies, range(120, 126), timeout=60)) == [
            list(range(n)) for n in range(120, 126)
        ]


def test_a_child_can_compile_though_another_thread_was_dropping_a_kernel():
    kernels, is_in_llvm = [sure_ir.load(EXAMPLES / "copy.sure", {"N": 98}).compile()], threading.Event()
    dropping = threading.Thread(target=kernels.clear)

    def linger():
        if threading.current_thread() is dropping and not is_in_llvm.is_set():
            is_in_llvm.set()
            time.sleep(0.3)

    def use_llvm():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(10)
        return binding.get_process_triple()

    binding.ffi.register_lock_callback(linger, list)
    dropping.start()
    assert is_in_llvm.wait(60)
    triple = isolation.isolated(use_llvm)
    dropping.join()
    binding.ffi.unregister_lock_callback(linger, list)
    assert triple == binding.get_process_triple()


def test_errors_and_warnings_arrive_with_their_lines():
    with pytest.raises(sure_ir.SureError, match=r"<text>:1:\d+: error: .*\n  system"):
        sure_ir.parse("system ((i) | 0 <= i < 3) { x(i) = x(i-1); } output Y[1] ((i) | i = 2) : Y[0] = x(i);")
    with pytest.warns(sure_ir.SureWarning, match="in the child"):
        assert (
            isolation.isolated(lambda: sure_ir.diagnostics.warn("in the child") or os.getpid()) != os.getpid()
        )


def test_a_child_that_dies_is_an_error():
    with pytest.raises(sure_ir.SureError, match="process died"):
        isolation.isolated(lambda: os.kill(os.getpid(), signal.SIGKILL))
