"""What came of one program on one route."""

import re

from sure_ir.analysis.uniformity import uniformity
from sure_ir.diagnostics import SureError

AGREES = "agrees"
_UNTILED = r"cannot tile .* and (no reversal or skew was found)"
_UNMAPPED = r"(?:cannot be mapped to Trainium:|(?=has 0 elements)) ?(.*)"
_JUSTIFIED = {
    "affine and scf, tiled": _UNTILED,
    "native, tiled or scheduled": _UNTILED,
    "uniformized": r"(?:the tap .* uniform:|no uniform system[^:]*:"
    r"|(?=too complex to make|wraps round|offsets the tap)) ?([^,;]*)",
    "nki": _UNMAPPED,
    "nki, from printed stages": _UNMAPPED,
    "linalg, and raised again": r"is not lowered to linalg: (.*)",
    "lean, printed as a file": r"(initial contents|several systems|this mixture|this conversion"
    r"|the fill of|inside a lookup)",
    "gradient": r"(too large for differences|no float output|no input to differentiate|too complex)",
}
"""The refusals that a route may make, each with a group that says what kind it is."""


def verdict(trial, route):
    """`AGREES`, or the kind of a justified refusal. Anything else is raised."""
    try:
        trial.take(route)
    except SureError as error:
        reason = route in _JUSTIFIED and re.search(_JUSTIFIED[route], error.diagnostic.message)
        # Only Trainium and linalg have limits that a uniform system can meet.
        is_uniform = all(not s.is_short and uniformity(s) == "uniform" for s in trial.function.systems)
        is_due = route.startswith(("nki", "linalg", "lean,")) or not is_uniform
        if not (reason and (route == "gradient" or (is_due and error.diagnostic.location))):
            raise
        return "refused, " + re.sub(r"'\w+'|\d+", "_", reason[1])
    return AGREES
