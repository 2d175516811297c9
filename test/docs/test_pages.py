"""The code blocks of the manual do what its pages show."""

import re
import shutil

import pytest

from support.pages import PAGES, run_page

RUNNABLE = [
    page
    for page in PAGES
    if re.search(r"^```(sure|console|python|pycon)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    and page.stem != "pytorch-layer"  # It has a test of its own, which does without PyTorch.
]


def with_its_marks(page):
    is_slow = re.search(
        r"import torch|--backend rtl|backend=.rtl|mlir-opt-22", page.read_text(encoding="utf-8")
    )
    return pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * bool(is_slow))


@pytest.mark.parametrize("page", [with_its_marks(page) for page in RUNNABLE])
def test_a_page(page, tmp_path, monkeypatch):
    commands = re.findall(r"^\$ .*", page.read_text(encoding="utf-8"), re.MULTILINE)
    for tool in re.findall(r"\b(?:mlir-\w+-22|gcc)\b", " ".join(commands)):
        if shutil.which(tool) is None:
            pytest.skip(f"{tool} is not installed")
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize(
    "block",
    [
        "pycon\n>>> 1 + 1\n3",
        "python\nassert 1 + 1 == 3",
        "console\n$ echo 2\n3",
        "console\n$ sure-opt missing.sure\n...",
        "text\nnothing to run",
    ],
)
def test_a_page_that_is_wrong_fails(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.md"
    page.write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page)
