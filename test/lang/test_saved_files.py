"""A file means the same however an editor saved it."""

from dataclasses import replace

import pytest

import sure_ir
from support import EXAMPLES

PATH = EXAMPLES / "trsolve.sure"
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "no final newline": str.rstrip,
    "a last comment without a newline": lambda text: text + "// the end",
    "comments in any script": lambda text: text.replace(
        ";\n", "; // \u03b1 \u2264 \u884c\u5217 \U0001f642\n"
    ),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0"),
    "blank lines and form feeds": lambda text: text.replace("\n", " \n\f\n"),
    "a semicolon after the system": lambda text: text.replace("\n}\n", "\n};\n"),
    "a comma after the last value": lambda text: text.replace(" };", ", };"),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_program(name, tmp_path):
    clean = PATH.read_text()
    saved, path = SAVED[name](clean), tmp_path / PATH.name
    assert saved != clean
    path.write_bytes(saved.encode())
    wanted = sure_ir.load(PATH).function
    assert sure_ir.load(path).function == wanted
    assert replace(sure_ir.parse(saved).function, name=wanted.name) == wanted


@pytest.mark.parametrize("name", ["crlf", "cr", "byte-order mark", "tabs", "comments in any script"])
def test_the_same_place_in_an_error(name, tmp_path):
    path = tmp_path / "typo.sure"
    path.write_bytes(SAVED[name]("N = 3;\nsystem ((i) | 0 <= i < M) { x(i) = 1; }\n").encode())
    with pytest.raises(sure_ir.SureError) as caught:
        sure_ir.load(path)
    message, line, caret = str(caught.value).split("\n")[:3]
    assert message == f"{path}:2:24: error: 'M' is not an index or a parameter"
    assert line[caret.index("^")] == "M"
