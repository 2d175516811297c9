"""The page itself: markup, style, scripts and data in one file."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from importlib import resources
from string import Template

from sure_ir.diagnostics import UsageError
from sure_ir.view.scene import Scene

_SCRIPTS = ("geometry.js", "camera.js", "hover.js", "traces.js", "array.js", "controls.js")


def render_page(title: str, scenes: Sequence[Scene]) -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise UsageError("the viewer needs plotly", hint="pip install 'sure-ir[view]'") from None
    data = json.dumps([scene.as_json() for scene in scenes], separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("page.css"),
        plotly=get_plotlyjs(),
        # With no "<" left in it, no name can close the element that holds the data.
        data=data.replace("<", "\\u003c"),
        script="\n".join(map(_asset, _SCRIPTS)),
    )


def _asset(name: str) -> str:
    return resources.files("sure_ir.view").joinpath(name).read_text(encoding="utf-8")
