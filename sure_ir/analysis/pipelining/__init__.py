"""How the value that a far tap reads can travel to its reader from neighbour to neighbour.

All parameters stay symbolic here, so what is found holds under any `-D`.
"""

from sure_ir.analysis.pipelining.demand import narrowed
from sure_ir.analysis.pipelining.family import Family
from sure_ir.analysis.pipelining.pipes import Feed, Pipe
from sure_ir.analysis.pipelining.routes import Style
from sure_ir.analysis.pipelining.supply import NoRoute, supply

__all__ = ["Family", "Feed", "NoRoute", "Pipe", "Style", "narrowed", "supply"]
