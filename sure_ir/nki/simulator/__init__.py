"""A strict simulator that runs the text of an NKI kernel on NumPy."""

from __future__ import annotations

from typing import Any

from sure_ir.nki.simulator.launch import launch


def simulate(source: str, name: str, *arrays: object, target: str = "trn2", cores: int = 1) -> Any:
    """Run the kernel `name` of the module text `source`, and return what it returns, as NumPy arrays.

    Arrays become tensors in HBM; numbers, strings, tuples and None are passed as they are. A kernel that
    breaks a rule of the machine raises a SureError that points at its line. The text is executed as
    Python, so it needs the same trust as a module that you import.
    """
    return launch(source, name, arrays, target, cores, computes=True).result
