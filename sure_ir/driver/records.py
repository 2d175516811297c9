"""Remembers on disk which texts passed their checks, so that loading one again needs no solver."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import astuple

from sure_ir.diagnostics import Diagnostic, Location, handling, warn
from sure_ir.targets.cpu import cache


def check_once(key: str, check: Callable[[], object]) -> None:
    """Run `check`, unless it has passed for `key` before. Either way, give the warnings that it gives."""
    record = cache.read(f"checked {key}")
    if record is None:
        found: list[Diagnostic] = []
        with handling(found.append):
            check()
        warnings = [
            (d.message, d.location and astuple(d.location), d.hint) for d in found if d.severity == "warning"
        ]
        record = json.dumps(warnings).encode()
        cache.write(f"checked {key}", record)
    for message, place, hint in json.loads(record):
        warn(message, place and Location(*place), hint)
