"""What the special methods for recurrences all ask of a stage."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sure_ir.analysis.dependences import effort
from sure_ir.analysis.sets import EffortError
from sure_ir.analysis.stages.methods import UnsuitableError
from sure_ir.dialects import expressions as ex
from sure_ir.dialects.model import System


@contextmanager
def analysing(system: System) -> Iterator[None]:
    """Limit the solver's effort. A method whose analysis runs out does not apply."""
    if system.is_planned or system.is_scheduled:
        raise UnsuitableError("the system has an order of its own, which is kept")
    written = {definition.target for definition in system.definitions if definition.is_output}
    for read in ex.reads(*(definition.body for definition in system.definitions)):
        if read.source in written:
            raise UnsuitableError(f"it updates '{read.source}' in place")
    if not system.variables:
        raise UnsuitableError("it has no recurrence")
    try:
        with effort("analyse", system):
            yield
    except EffortError:
        raise UnsuitableError("it is too complex to analyse") from None
