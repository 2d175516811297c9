"""The flags of `sure-run` for arrays of a fixed size. What they need is imported on use."""

from __future__ import annotations

import argparse
import json
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from sure_ir.dialects.model import System
from sure_ir.driver.assessment import Assessment, assess_array
from sure_ir.tools.report.arrays import exploration_lines

_USUAL_BUDGET = 256


def _options(args: argparse.Namespace) -> dict[str, Any]:
    """As `--map-to-array` takes them."""
    return {
        "projection": None if args.projection == "auto" else args.projection,
        "size": args.size,
        "tau": args.tau,
        "search": args.schedule == "auto",
        "timing": args.timing,
        "flux": not args.no_flux,
        "latency": args.latency,
        "interleave": not args.no_interleave,
        "input_buffers": args.input_buffers,
    }


def rtl_options(args: argparse.Namespace) -> dict[str, Any]:
    return _options(args) | {"simulator": args.simulator, "stall": args.stall}


def assess_fixed(
    systems: Sequence[System], sizes: Mapping[str, int], args: argparse.Namespace
) -> list[Assessment]:
    from sure_ir.driver.hardware import array_request

    requests = array_request(_options(args), "an array").for_each(systems)
    return [assess_array(*pair, sizes, is_fixed=True) for pair in zip(systems, requests, strict=True)]


def exploration(systems: Sequence[System], sizes: Mapping[str, int], args: argparse.Namespace) -> str:
    from sure_ir.driver.hardware import array_request, explored

    request, budget = array_request(_options(args), "an array"), prod(args.size or [_USUAL_BUDGET])
    pairs = zip(systems, request.for_each(systems), strict=True)
    tables = [explored(system.specialized(sizes), own, budget) for system, own in pairs]
    if not args.json:
        return "".join(f"{line}\n" for table in tables for line in exploration_lines(budget, table))
    reports = [{"name": s.name, "designs": table} for s, table in zip(systems, tables, strict=True)]
    return (
        json.dumps({"cells": budget} | ({"designs": tables[0]} if len(tables) == 1 else {"systems": reports}))
        + "\n"
    )
