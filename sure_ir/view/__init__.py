"""A schedule as one web page that needs no network: the wavefront sweeping the domain."""

from sure_ir.view.page import render_page
from sure_ir.view.scene import Scene

__all__ = ["Scene", "render_page"]
