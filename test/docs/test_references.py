"""The generated references are current."""

import runpy

from support import ROOT

DOCS = ROOT / "docs"


def test_the_references_are_current():
    for file, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert (DOCS / file).read_text(encoding="utf-8") == text, f"docs/{file} is out of date: run make docs"
