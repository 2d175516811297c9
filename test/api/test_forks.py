"""Forking while another thread compiles, as when a data loader starts beside a warm-up thread."""

import os
import signal
import threading

import numpy as np
import pytest
from llvmlite.binding import ffi

import sure_ir
from support import EXAMPLES


def copies(size):
    kernel, values = sure_ir.load(EXAMPLES / "copy.sure", {"N": size}).compile(), np.arange(float(size))
    return np.array_equal(kernel(values)["Y"], values)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_compiles_though_another_thread_was_inside_llvm(tmp_path, monkeypatch):
    monkeypatch.setenv("SURE_IR_CACHE", str(tmp_path))
    inside, forked = threading.Event(), threading.Event()

    def linger():
        if not inside.is_set():
            inside.set()
            forked.wait(0.2)

    ffi.register_lock_callback(*(callbacks := (linger, lambda: None)))
    (thread := threading.Thread(target=copies, args=[11])).start()
    assert inside.wait(60)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            os._exit(0 if copies(12) else 1)
        finally:
            os._exit(1)
    forked.set()
    thread.join()
    ffi.unregister_lock_callback(*callbacks)
    assert os.waitpid(child, 0)[1] == 0
