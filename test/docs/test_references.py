"""The generated references are current, and the pipelines run."""

import runpy
import shutil

import pytest

from support import ROOT
from support.pages import run_page

DOCS = ROOT / "docs"


def test_the_references_are_current():
    for file, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert (DOCS / file).read_text(encoding="utf-8") == text, f"docs/{file} is out of date: run make docs"


@pytest.mark.skipif(shutil.which("mlir-opt-22") is None, reason="mlir-opt-22 is not installed")
def test_the_pipelines_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(DOCS / "pipelines.md")
