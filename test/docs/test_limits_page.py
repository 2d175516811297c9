"""The page of limits gives each constant once, with its value."""

import re

from support import ROOT
from sure_ir import limits


def test_the_page_has_every_limit_and_no_other():
    page = (ROOT / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+)(?:\^(\d+))? \|", page, re.MULTILINE)
    stated = [(name, int(base.replace(",", "")) ** int(power or 1)) for name, base, power in rows]
    assert sorted(stated) == sorted((name, value) for name, value in vars(limits).items() if name.isupper())
