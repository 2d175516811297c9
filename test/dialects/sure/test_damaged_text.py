"""Damaged IR is either refused with a located error, or is valid and prints as text that reads back."""

import random
import re
from pathlib import Path

import pytest

from sure_ir.diagnostics import Source, SureError, handling
from sure_ir.dialects.text import new_context, parse_mlir, print_mlir
from sure_ir.driver.loading import Reading, load_module

TOKEN = re.compile(r'\s*(?:[\w.%]+|"[^"\n]*"|\S)')
ODD_TOKENS = [
    " 99999999999999999999",
    " -1",
    " 0",
    " 1e999",
    " i1",
    " index",
    " mod",
    ' ""',
    " \0",
    " \u00e9",
]
ATTEMPTS = 100


def damaged(tokens, chance):
    position = chance.randrange(len(tokens))
    alike = [
        t for t in tokens + ODD_TOKENS if t.strip()[0].isalnum() == tokens[position].strip()[0].isalnum()
    ]
    replacement = chance.choice([[], [chance.choice(alike)], [chance.choice(alike)], [tokens[position]] * 2])
    return "".join(tokens[:position] + replacement + tokens[position + 1 :])


@pytest.mark.parametrize("generic", [False, True], ids=["custom", "generic"])
def test_the_only_failure_is_a_located_error(generic):
    context, chance = new_context(), random.Random(0)
    sound = parse_mlir(Source("sound", Path(__file__).with_name("round-trip.mlir").read_text()), context)
    tokens = TOKEN.findall(print_mlir(sound, context, generic))
    refused = 0
    for _ in range(ATTEMPTS):
        try:
            with handling(lambda warning: None):
                module = load_module(Source("damaged", damaged(tokens, chance)), Reading("mlir"), context)
        except SureError as error:
            assert error.diagnostic.location.file == "damaged"
            refused += 1
        else:
            printed = print_mlir(module, context)
            assert print_mlir(parse_mlir(Source("printed", printed), context), context) == printed
    assert 0 < refused < ATTEMPTS
