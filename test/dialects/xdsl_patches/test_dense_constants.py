"""Dense constants mean to us what they mean to mlir-opt, in each of their forms."""

import random

import numpy as np
import pytest

from support.linalg import after
from support.upstream import mlir_opt
from sure_ir import SureError

WIDTHS = {
    **{f"{sign}i{width}": width for sign in ("", "u", "s") for width in (1, 4, 8, 16, 17, 32, 40, 64)},
    "index": 64,
    "f16": 16,
    "bf16": 16,
    "f32": 32,
    "f64": 64,
    "f8E4M3FN": 8,
    "f8E5M2": 8,
    "f4E2M1FN": 4,
    "tf32": 19,
    "complex<f32>": 64,
}
LENGTHS = (0, 1, 2, 3, 7, 8, 9, 16, 17, 100, 101, 130)
ALL_HEXADECIMAL = "--mlir-print-elementsattrs-with-hex-if-larger=0"


def holder(constants):
    entries = ", ".join(f"c{n} = {constant}" for n, constant in enumerate(constants))
    return f'"mine.hold"() {{{entries}}} : () -> ()'


def upstream(text, *flags):
    return mlir_opt(text, "--allow-unregistered-dialect", *flags)


def constants_of(element):
    """Any bits will do, so NaNs with payloads and subnormals turn up."""
    width, choose = WIDTHS[element], random.Random(element).getrandbits
    for length in LENGTHS:
        if width == 1:
            packed = choose(length).to_bytes(-(-length // 8), "little")
        elif element.startswith("complex"):
            packed = np.arange(2 * length, dtype="f4").tobytes()
        else:
            packed = b"".join(choose(width).to_bytes(-(-width // 8), "little") for _ in range(length))
        digits = f'"0x{packed.hex()}"' if length else ""
        yield f"dense<{digits}> : tensor<{length}x{element}>"
    splat = "ff" if width == 1 else "01".ljust(2 * -(-width // 8), "0")
    yield f'dense<"0x{splat}"> : tensor<3x7x{element}>'


@pytest.mark.slow
@pytest.mark.parametrize("form", [ALL_HEXADECIMAL, ALL_HEXADECIMAL.replace("=0", "=-1")], ids=["hex", "list"])
def test_every_type_and_length_comes_back(form):
    text = "\n".join(holder(constants_of(element)) for element in WIDTHS)
    wanted = upstream(text, ALL_HEXADECIMAL).splitlines()
    for given in (text, upstream(text, form)):
        assert upstream(after(given), ALL_HEXADECIMAL).splitlines() == wanted


def test_a_mask_is_read_bit_by_bit():
    assert "dense<[true, false, true]>" in after(holder(['dense<"0x05"> : tensor<3xi1>']))


def test_zeros_of_both_signs_are_no_splat():
    assert "-0.0" in after(holder(["dense<[0.0, -0.0]> : tensor<2xf32>"]))


@pytest.mark.parametrize(
    "constant", ['"0x01"> : tensor<20xi1>', '"0x010001"> : tensor<3xi1>', '"0x01"> : tensor<2xf32>']
)
def test_too_few_or_too_many_bytes_are_refused(constant):
    with pytest.raises(SureError, match="not the hexadecimal form"):
        after(holder(["dense<" + constant]))
