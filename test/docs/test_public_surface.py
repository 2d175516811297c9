"""The manual names all that the package exports, with its arguments and public attributes."""

import inspect
import re

import pytest

import sure_ir
from support import ROOT


def names_in(thing):
    if inspect.isfunction(thing):
        yield from (name for name in inspect.signature(thing).parameters if name != "self")
    elif inspect.isclass(thing):
        for name in vars(thing).keys() | inspect.get_annotations(thing).keys():
            if not name.startswith("_"):
                yield name
                yield from names_in(vars(thing).get(name))


@pytest.mark.parametrize(
    ("module", "page"),
    [(sure_ir, "python"), (sure_ir.ops, "operators"), (sure_ir.nki, "nki-simulator")],
    ids=["sure_ir", "ops", "nki"],
)
def test_each_public_name_is_on_its_page(module, page):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))
    public = {name for export in module.__all__ for name in (export, *names_in(getattr(module, export)))}
    assert public - quoted == set()
