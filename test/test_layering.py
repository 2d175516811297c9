"""A module imports from lower floors and, without cycles, from its own."""

import ast
from graphlib import TopologicalSorter

import pytest

from support import ROOT

FLOORS = [
    ["dialects", "diagnostics", "limits", "locks", "machines"],
    ["lang", "analysis", "reference", "nki", "view", "arguments"],
    ["targets"],
    ["passes"],
    ["api", "ops", "driver", "torch"],
    ["tools"],
]
FLOOR_OF = {part: floor for floor, parts in enumerate(FLOORS) for part in parts}
WITNESSES = ("sure_ir.reference", "sure_ir.nki.simulator")


def module_paths():
    paths = [
        *(ROOT / "sure_ir").glob("*.py"),
        *(p for d in (ROOT / "sure_ir").glob("*/") for p in d.rglob("*.py")),
    ]
    return {".".join(p.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): p for p in paths}


def imports_in(path, modules):
    """Every module of ours that the file names, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in modules else node.module for name in inner)
    return found & modules.keys() - {"sure_ir"}


def part_of(module):
    return module.split(".")[1]


@pytest.fixture(scope="module")
def imports():
    modules = module_paths()
    return {name: imports_in(path, modules) for name, path in modules.items() if name != "sure_ir"}


def test_every_part_has_a_floor(imports):
    assert {part_of(module) for module in imports} == FLOOR_OF.keys()


def test_nothing_imports_from_a_higher_floor(imports):
    upward = [
        (module, imported)
        for module, all_imported in imports.items()
        for imported in all_imported
        if FLOOR_OF[part_of(imported)] > FLOOR_OF[part_of(module)]
    ]
    assert upward == []


def test_the_parts_form_no_cycle(imports):
    needs = {part: set() for part in FLOOR_OF}
    for module, all_imported in imports.items():
        needs[part_of(module)] |= set(map(part_of, all_imported)) - {part_of(module)}
    assert set(TopologicalSorter(needs).static_order()) == FLOOR_OF.keys()


def test_the_modules_form_no_cycle(imports):
    assert set(TopologicalSorter(imports).static_order()) == imports.keys()


@pytest.mark.parametrize("witness", WITNESSES)
def test_a_witness_shares_nothing_with_the_compiler(imports, witness):
    pending = [module for module in imports if module.startswith(witness)]
    assert pending
    reached = set()
    while pending:
        module = pending.pop()
        reached.add(module)
        pending += imports[module] - reached
    assert [module for module in reached if part_of(module) in ("analysis", "targets", "passes")] == []
