"""The code blocks of the manual do what its pages show."""

import pytest

from support import ROOT
from support.pages import run_page

PAGES = [
    "tutorial",
    "language",
    "checks",
    "schedules",
    "arrays",
    "operators",
    "nki-simulator",
    "trainium",
    "sure-opt",
    "sure-run",
    "python",
    "writing-a-pass",
    "loops",
    "linalg",
]


@pytest.mark.parametrize("name", PAGES)
def test_a_page(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(ROOT / "docs" / f"{name}.md")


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
