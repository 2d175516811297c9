"""No word is reserved, neither ours nor those of the languages that a program is turned into."""

import numpy as np
import pytest

from support import assert_same_bits, parse_function
from support.roads import ROADS
from sure_ir.api import Program

NAMED = """{0} = 3; {1} = 0.5;
    system {8} (({2},{3}) | 0 <= {2},{3} < {0}) {{
        {4}({2},{3}) = {4}({2},{3}-1) + {1} * {5}({2},{3});
        {5}({2},{3} | {2} >= 0) = {5}({2}-1,{3});
    }}
    input {6}[{0}] (({2},{3}) | 0 <= {3} < {0}, {2} = -1) : {5}({2},{3}) = {6}[{3}];
    input (({2},{3}) | 0 <= {2} < {0}, {3} = -1) : {4}({2},{3}) = {2};
    output {7}[{0}] (({2},{3}) | 0 <= {2} < {0}, {3} = {0}-1) : {7}[{2}] = {4}({2},{3});
    data {6} = 1;"""
KEYWORDS = {
    "ours": "system input output data tau type region fill internal",
    "the short form": "sum where local otherwise prod argmax argmin bool u8",
    "our operators and types": "div mod inf f32 i32 bf16 min max select",
    "Python": "class lambda None for in self out sizes import",
    "C": "int double while void main malloc free NULL static",
    "MLIR": "floordiv ceildiv d0 s0 loc index true affine_map symbol",
    "isl": "NaN infty exists and or floor Max not implies",
}


TRIED = {name: ROADS[name] for name in ("printed", "custom IR", "scf", "native")}
TRIED["nki-sim"] = lambda function, inputs: Program(function).compile(backend="nki-sim")(inputs)


@pytest.mark.parametrize("road", TRIED)
@pytest.mark.parametrize("language", KEYWORDS)
def test_keywords_are_names_like_any_other(language, road):
    words = KEYWORDS[language].split()
    # Printing is cheap enough to try each word in each role.
    for turn in range(len(words) if road == "printed" else 1):
        names = words[turn:] + words[:turn]
        function = parse_function(NAMED.format(*names), dtype="f32")
        outputs = TRIED[road](function, {names[6]: np.float32([2, 4, 8])})
        assert_same_bits(outputs, {names[7]: np.float32([7, 8, 9])})
