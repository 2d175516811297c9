"""Writes the references to the dialects and the passes from their docstrings and lit tests: `make docs`."""

import dataclasses
import inspect
import re
import shlex
import tempfile
import textwrap
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import get_type_hints

from sure_ir.dialects import DIALECTS
from sure_ir.passes import PASSES, load_pass
from sure_ir.passes.pipeline import describe_type, options_of
from sure_ir.tools import opt

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Written by `make docs` from the docstrings and lit tests. Change those, not this page. -->"
# The formatter removes the indent of a sample that stands alone in a docstring.
_SAMPLE = re.compile(r"    |[%!]|(sure|stage|tile|array)\.\w+ ")

DIALECTS_PREFACE = """\
Maps and sets are builtin `affine_map`s and `affine_set`s. In a `sure.system` their dimensions are the
indices, followed by the axes of any `sure.reduce` around the op, and their symbols are the parameters.
The custom syntax spells them with the user's names. `floordiv` rounds down and `mod` is never negative.

A system is either as the user wrote it, with one domain and one list of indices, or in the *lean* form,
which the back ends consume. There each definition has its own indices and its whole domain, no two define
the same value or element, equations may read tensors, and `sure.if` and `sure.reduce` may appear.

The operands, properties and regions listed under each op are those of the generic form
(`--print-op-generic`), which `mlir-opt --allow-unregistered-dialect` reads. A `?` marks an optional one
and `...` a list."""

PASSES_PREFACE = """\
Each pass is a flag of [`sure-opt`](sure-opt.md), with its options as `--pass="key=value key=value"`. A
lowering first runs whatever it needs. Each example is the file `test/passes/<pass>/example.*`, before and
after the pass."""


def pages():
    return {
        "dialects.md": _page("Dialects", DIALECTS_PREFACE, _dialect_sections()),
        "passes.md": _page("Passes", PASSES_PREFACE, _pass_sections()),
    }


def _page(title, preface, sections):
    return "\n\n".join([f"# {title}", NOTICE, preface, *sections]) + "\n"


def _summary(documented):
    return " ".join(inspect.getdoc(documented).split("\n\n")[0].split())


def _prose(documented):
    """The docstring, with its samples of IR fenced."""
    return "\n\n".join(
        _fenced(textwrap.dedent(paragraph), "mlir") if _SAMPLE.match(paragraph) else paragraph
        for paragraph in inspect.getdoc(documented).split("\n\n")
    )


def _fenced(text, language):
    return f"```{language}\n{text.rstrip()}\n```"


def _table(header, rows):
    cells = ([cell.replace("|", "\\|") for cell in row] for row in [header, ["---"] * len(header), *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _dialect_sections():
    for name, load in DIALECTS.items():
        dialect = load()
        yield f"## The `{name}` dialect"
        for attribute in dialect.attributes:
            yield from (f"### `{attribute.name}`", _prose(attribute))
        for op in dialect.operations:
            yield from (f"### `{op.name}`", _prose(op), _parts(op.get_irdl_definition()))


def _parts(definition):
    def spell(name, part):
        kind = type(part).__name__
        return f"`{name}{'?' if kind.startswith('Opt') else '...' if kind.startswith('Var') else ''}`"

    groups = {
        "Operands": definition.operands,
        "Results": definition.results,
        "Properties": definition.properties.items(),
        "Regions": definition.regions,
    }
    return "\n".join(
        f"- {title}: {', '.join(spell(*p) for p in parts)}" for title, parts in groups.items() if parts
    )


def _pass_sections():
    yield _table(["Pass", "What it does"], [[f"[`--{n}`](#--{n})", _summary(load_pass(n))] for n in PASSES])
    for name in PASSES:
        pass_type = load_pass(name)
        yield from (f"## `--{name}`", _prose(pass_type))
        types = get_type_hints(pass_type)
        rows = [
            [f"`{o}`", describe_type(types[f.name]), _default(f)] for o, f in options_of(pass_type).items()
        ]
        if rows:
            yield _table(["Option", "Value", "Default"], rows)
        yield from _example(name)


def _default(field):
    if field.default in (None, (), dataclasses.MISSING):
        return "none"
    return f"`{str(field.default).lower()}`"


def _example(name):
    """Run the first RUN line of the pass's example that uses it, without the pass and with it."""
    path = next((ROOT / "test" / "passes" / name).glob("example.*"), None)
    if path is None:
        raise FileNotFoundError(f"--{name} needs a lit test test/passes/{name}/example.sure or example.mlir")
    commands = re.findall(r"RUN: *sure-opt %s ([^|\n]*)", re.sub(r"\\\n// *RUN:", "", path.read_text()))
    command = next(command for command in commands if f"--{name}" in command)
    words = shlex.split(re.sub(r"--verify-diagnostics|(-o|2?>) *\S+", "", command))
    passes = [word for word in words if word.split("=")[0].removeprefix("--") in PASSES]
    settings = [word for word in words if word not in passes]
    position = [word.split("=")[0] for word in passes].index(f"--{name}")
    before, earlier_remarks = _run(path, *settings, *passes[:position])
    after, remarks = _run(path, *settings, *passes[: position + 1])
    language = "text" if "-t" in settings else "mlir"
    if after == before:
        yield from (f"`{passes[position]}` accepts this, and leaves it as it is:", _fenced(before, language))
    else:
        yield from ("Before:", _fenced(before, language))
        yield from (f"After `{passes[position]}`:", _fenced(after, language))
    if remarks := remarks.removeprefix(earlier_remarks):
        yield _fenced(remarks.replace(f"{path.parent}/", ""), "text")


def _run(path, *words):
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()) as remarks:
        output = Path(folder, "output")
        if opt.main([str(path), *words, "-o", str(output)]):
            raise RuntimeError(remarks.getvalue())
        return output.read_text(), remarks.getvalue()


if __name__ == "__main__":
    for file, text in pages().items():
        (ROOT / "docs" / file).write_text(text, encoding="utf-8")
