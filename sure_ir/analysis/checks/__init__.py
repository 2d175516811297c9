"""Proofs that a system is well formed. They work on sets, so their cost does not grow with the sizes.

With symbolic sizes they hold for all sizes of at least 1 at which no tensor has a negative extent.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from sure_ir import limits
from sure_ir.analysis.checks import coverage, cycles, magnitudes, shapes, tensors
from sure_ir.analysis.checks.short_form import as_written, check_short_form
from sure_ir.analysis.geometry import Geometry
from sure_ir.analysis.sets import bounded
from sure_ir.diagnostics import warn
from sure_ir.dialects.model import Function, System

__all__ = ["check_function", "check_system", "warn_about"]

_REMEMBERED = 64
_sound: dict[Hashable, bool] = {}
"""The systems that passed, each with whether it is proved to have no cycle."""


def check_system(system: System) -> bool:
    """Raise a `SureError` for the first fault of a system, lean or not. Asking again costs little.

    Gives False if the system may yet have a cycle, as neither one nor a proof against one was found.
    """
    limits.allow_deep_expressions()
    key = _meaning(system)
    if (is_acyclic := _sound.get(key)) is not None:
        return is_acyclic
    with bounded("check", system.location):
        is_acyclic = check_short_form(system) if system.is_short else _check(system)
    if len(_sound) >= _REMEMBERED:
        _sound.clear()
    _sound[key] = is_acyclic
    return is_acyclic


def _check(system: System) -> bool:
    geometry = Geometry(system)
    tensors.check_extents(geometry)
    shapes.check_bounded(geometry)
    if not system.is_lean:
        magnitudes.check_magnitudes(geometry)
    shapes.check_faces(geometry)
    coverage.check_disjoint(geometry)
    coverage.check_symbolic_offsets(system)
    coverage.check_taps(geometry)
    tensors.check_subscripts(geometry)
    if system.is_lean:
        tensors.check_single_writers(geometry)
    return cycles.check_acyclic(geometry)


def check_function(function: Function) -> None:
    """Check a whole program: each of its systems, and the tensors that pass between them."""
    for system in function.systems:
        if function.keeps_parameters:
            shapes.check_inhabited(system)
        check_system(system)
    if function.tensors.keys() - {*function.inputs, *function.outputs}:
        systems = (as_written(system) if system.is_short else system for system in function.systems)
        tensors.check_internal(replace(function, systems=tuple(systems)))


def warn_about(system: System) -> None:
    """Warn of what is allowed in a checked system but is probably not meant."""
    if system.is_short:
        return
    with bounded("check", system.location):
        for message, location in tensors.rewritten_elements(Geometry(system)):
            warn(f"{message}; the lexicographically last point wins", location, tensors.ONE_WRITER)


def _meaning(system: System) -> Hashable:
    definitions = tuple(replace(d, time=None, order=None, parallel=()) for d in system.definitions)
    parameters = tuple(system.parameters.items())
    return system.indices, parameters, system.domain, system.inputs, system.outputs, system.short, definitions
