"""What the time model needs to know of a kernel's order: its stages, and its reads of what it has written."""

from __future__ import annotations

import ast
import re
from collections import defaultdict

import numpy as np

from sure_ir.nki.simulator.dtypes import Array
from sure_ir.nki.simulator.storage import Marks, Storage
from sure_ir.nki.simulator.tensor import Tensor

BEGIN_STAGE = "<begin stage>"
"""The name under which a kernel calls back at the start of a stage. No Python text can spell it."""
_HEADING = re.compile(r"\s*# (Stage \d+: .*)")


def mark_stages(module: ast.Module, text: str) -> None:
    """Put a call before each statement that stands under a comment such as `# Stage 2: the sums`."""
    lines = text.split("\n")
    for node in list(ast.walk(module)):
        if isinstance(node, ast.FunctionDef | ast.For | ast.If):
            for block in (node.body, getattr(node, "orelse", [])):
                block[:] = [each for statement in block for each in _marked(statement, lines)]


def _marked(statement: ast.stmt, lines: list[str]) -> list[ast.stmt]:
    first = end = statement.lineno - 1
    while first and lines[first - 1].lstrip().startswith("#"):
        first -= 1
    if first == end or not (heading := _HEADING.match(lines[first])):
        return [statement]
    title = " ".join([heading[1], *(line.strip().removeprefix("# ") for line in lines[first + 1 : end])])
    call = ast.Expr(ast.Call(ast.Name(BEGIN_STAGE, ast.Load()), [ast.Constant(title)], []))
    return [ast.fix_missing_locations(ast.copy_location(call, statement)), statement]


class Written:
    """The elements of HBM that one phase has written. They are marked only if their tensor is read."""

    def __init__(self) -> None:
        self._views: defaultdict[Storage, list[Tensor]] = defaultdict(list)
        self._marks: dict[Storage, Marks] = {}

    def add(self, view: Tensor) -> None:
        self._views[view.storage].append(view)

    def overlaps(self, view: Tensor) -> bool:
        if view.storage not in self._views:
            return False
        unmarked = self._views[view.storage]
        if any(each.is_indirect() for each in (view, *unmarked)):
            return True
        while unmarked:
            self._marks_at(unmarked.pop())[...] = 1
        return bool(np.any(self._marks_at(view)))

    def _marks_at(self, view: Tensor) -> Array:
        if view.storage not in self._marks:
            self._marks[view.storage] = view.storage.new_marks(0)
        return self._marks[view.storage].at(view.offset, view.layout, view.dtype.itemsize)
