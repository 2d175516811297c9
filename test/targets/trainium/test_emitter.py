"""The text that `-t nki` prints."""

import ast

import pytest

import sure_ir
from support import EXAMPLES
from support.tiles import checked
from sure_ir.diagnostics import Source
from sure_ir.dialects.text import new_context, parse_mlir, print_mlir
from sure_ir.passes.lower_to_tiles import LowerToTiles
from sure_ir.targets.trainium.emitter import emit_nki


def lowered(stem, **params):
    text = sure_ir.load(EXAMPLES / f"{stem}.sure", params=params, dtype="bf16").emit("mlir")
    context = new_context()
    module = parse_mlir(Source("in.mlir", text), context)
    LowerToTiles().apply(context, module)
    return module


@pytest.mark.parametrize("stem", ["conv3d", "jacobi2d", "softmax", "scan", "max_pool"])
def test_the_ir_holds_all_that_is_printed(stem):
    module = lowered(stem)
    for generic in (False, True):
        text = print_mlir(module, new_context(), generic)
        assert emit_nki(parse_mlir(Source("tiles.mlir", text), new_context())) == emit_nki(module)


def test_a_kernel_imports_only_nki_and_says_what_it_takes():
    *imports, kernel = ast.parse(emit_nki(lowered("matmul", M=3, N=5, K=7))).body
    assert [statement.names[0].name for statement in imports] == ["nki", "nki.isa", "nki.language"]
    assert (kernel.name, [argument.arg for argument in kernel.args.args]) == ("matmul", ["A", "B"])
    assert "A: bfloat16, shape (3, 7)" in ast.get_docstring(kernel)
    assert "C: bfloat16, shape (3, 5)" in ast.get_docstring(kernel)


def test_the_text_does_not_grow_with_the_tensors():
    small, large = (emit_nki(lowered("matmul", M=n, N=n, K=n)) for n in (512, 16384))
    assert large.count("nisa.") == small.count("nisa.")
    assert len(large) < 1.25 * len(small)


def test_names_that_python_or_the_kernel_needs_are_changed():
    box = "(range,for) | 0 <= range < 5"
    source = checked(
        f"""system ({box}, 0 <= for < 7) {{ nl(range,for) = nl(range,for-1) + min(core(range,for), 1); }}
        input lambda[5][7] region ({box}, 0 <= for < 7) : core(range,for) = lambda[range][for];
        input cores[5] ({box}, for = -1) : nl(range,for) = cores[range];
        output nisa[5] ({box}, for = 6) : nisa[range] = nl(range,for);"""
    )
    assert "def kernel(lambda_, cores):" in source


@pytest.mark.parametrize(("stem", "name"), [("2 layers", "_2_layers"), ("class", "class_"), ("min", "min_")])
def test_an_odd_file_name_becomes_an_identifier(stem, name, tmp_path):
    path = tmp_path / f"{stem}.sure"
    path.write_text((EXAMPLES / "copy.sure").read_text())
    assert ast.parse(sure_ir.load(path, dtype="f32").emit("nki")).body[-1].name == name


def test_a_chosen_name_must_be_usable():
    with pytest.raises(sure_ir.SureError, match="'for' cannot name an NKI kernel"):
        emit_nki(lowered("copy"), "for")
