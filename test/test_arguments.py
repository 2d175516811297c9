import ctypes

import numpy as np
import pytest

import sure_ir
from support.native import tensor
from sure_ir import SureError
from sure_ir.arguments import Binder, numpy_dtype
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.signature import Signature

M, N = Affine.of("M"), Affine.of("N")
FIXED = Binder(
    Signature("k", (tensor("Alpha", "f32", 2, 3),), (tensor("Y", "f32", 2, 3), tensor("Z", "f32", 3)), ())
)
UPDATING = Binder(Signature("k", (tensor("X", "f64", N),), (tensor("Y", "f64", N),), ("N",), ("Y",)))


def ramp():
    return np.arange(6, dtype=np.float32).reshape(2, 3)


def unaligned():
    array = np.zeros(25, np.uint8)[1:].view(np.float32).reshape(2, 3)
    array[...] = ramp()
    return array


def read_only():
    array = ramp()
    array.flags.writeable = False
    return array


def assert_dense(array):
    assert (
        type(array) is np.ndarray
        and array.flags.c_contiguous
        and array.flags.aligned
        and array.dtype.isnative
    )


class Foreign:
    """An array of another library. Without `versioned`, it speaks the DLPack of before version 1."""

    def __init__(self, array, versioned=True):
        self.array, self.versioned = array, versioned

    def __dlpack__(self, stream=None, **options):
        if options and not self.versioned:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


class ForeignBf16(Foreign):
    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        label, tensor_offset = (b"dltensor_versioned", 32) if self.versioned else (b"dltensor", 0)
        ctypes.c_uint8.from_address(contents(capsule, label) + tensor_offset + 20).value = 4
        return capsule


AWKWARD = {
    "transposed": lambda: np.asfortranarray(ramp()),
    "reversed": lambda: ramp()[::-1].copy()[::-1],
    "strided": lambda: ramp().repeat(2, axis=1)[:, ::2],
    "swapped": lambda: ramp().astype(np.dtype(np.float32).newbyteorder()),
    "unaligned": unaligned,
}
INPUTS = AWKWARD | {
    "read-only": read_only,
    "lists": lambda: [[0, 1, 2], [3, 4.0, 5]],
    "dlpack": lambda: Foreign(np.asfortranarray(ramp())),
    "old dlpack": lambda: Foreign(ramp(), versioned=False),
}


@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
def test_inputs_are_read_rightly(make):
    bound = FIXED.bind({"Alpha": make()}).inputs["Alpha"]
    assert bound.flags.c_contiguous and bound.dtype.isnative
    np.testing.assert_array_equal(bound, ramp(), strict=True)


@pytest.mark.parametrize("fast_math", [False, True])
def test_an_unaligned_input_is_read_in_place(fast_math):
    assert FIXED.bind({"Alpha": (given := unaligned())}).inputs["Alpha"] is given
    text = "type f32; N = 67; input A[N][N]; output Y[N][N]; Y[i][j] = A[j][i] + sum(k : A[i][k] * A[k][j]);"
    a = np.zeros(4 * 67 * 67 + 1, np.uint8)[1:].view(np.float32).reshape(67, 67)
    a[...] = np.random.default_rng(0).integers(-9, 9, a.shape)
    np.testing.assert_array_equal(sure_ir.parse(text).compile(fast_math=fast_math)(a)["Y"], a.T + a @ a)


@pytest.mark.parametrize("make", AWKWARD.values(), ids=AWKWARD)
def test_awkward_buffers_are_filled_afterwards(make):
    buffer = make()
    call = FIXED.bind({"Alpha": ramp()}, out={"Y": buffer})
    assert_dense(call.outputs["Y"])
    call.outputs["Y"][...] = -ramp()
    assert list(call.results()) == ["Y", "Z"] and call.results()["Y"] is buffer
    np.testing.assert_array_equal(buffer, -ramp())


class CopiesUnlessForbidden(Foreign):
    def __dlpack__(self, copy=None, **options):
        return self.array.__dlpack__(copy=copy is not False, **options)


class CannotShare(Foreign):
    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("it would take a copy")
        return self.array.__dlpack__(copy=True, **options)


class CopiesRegardless(Foreign):
    def __dlpack__(self, copy=None, **options):
        return self.array.copy().__dlpack__(**options)


def test_a_buffer_is_asked_not_to_copy():
    z = np.zeros(3, np.float32)
    assert np.shares_memory(
        FIXED.bind({"Alpha": ramp()}, out={"Z": CopiesUnlessForbidden(z)}).outputs["Z"], z
    )


@pytest.mark.parametrize("exporter", [CannotShare, CopiesRegardless])
def test_a_copy_will_do_for_an_input_but_not_for_a_buffer(exporter):
    np.testing.assert_array_equal(FIXED.bind({"Alpha": exporter(ramp())}).inputs["Alpha"], ramp())
    with pytest.raises(SureError, match=r"'Y'.* cop"):
        FIXED.bind({"Alpha": ramp()}, out={"Y": exporter(ramp())})


def test_plain_arrays_are_not_copied():
    alpha, y, z = ramp(), ramp(), np.zeros(3, np.float32)
    call = FIXED.bind({"Alpha": alpha}, out={"Y": y, "Z": Foreign(z)})
    assert call.inputs["Alpha"] is alpha and call.outputs["Y"] is y and np.shares_memory(call.outputs["Z"], z)


def test_an_output_may_replace_an_input():
    both = ramp()
    call = FIXED.bind({"Alpha": both}, out={"Y": both})
    call.outputs["Y"][...] = 9
    np.testing.assert_array_equal(call.inputs["Alpha"], ramp())
    assert (call.results()["Y"] == 9).all() and (both == 9).all()


@pytest.mark.parametrize("versioned", [True, False])
def test_bf16_comes_through_dlpack(versioned):
    values = np.array([1.5, -3], numpy_dtype("bf16"))
    binder = Binder(Signature("k", (tensor("X", "bf16", 2),), (), ()))
    bound = binder.bind({"X": ForeignBf16(values.view(np.uint16), versioned)}).inputs["X"]
    np.testing.assert_array_equal(bound, values, strict=True)


def test_an_updated_output_is_copied_unless_it_is_a_buffer():
    x, y, other = np.zeros(2), np.array([1.0, 2.0]), np.zeros(2)
    copied = UPDATING.bind({"X": x, "Y": y})
    assert list(copied.inputs) == ["X"] and copied.outputs["Y"].tolist() == [1, 2]
    assert not np.shares_memory(copied.outputs["Y"], y)
    assert UPDATING.bind({"X": x}, out={"Y": y}).outputs["Y"] is y
    assert UPDATING.bind({"X": x, "Y": y}, out={"Y": other}).outputs["Y"] is other and other.tolist() == [
        1,
        2,
    ]
    assert UPDATING.bind({"X": x}, out={"Y": y[::-1]}).outputs["Y"].tolist() == [2, 1]


def test_large_outputs_start_on_a_cache_line():
    binder = Binder(Signature("k", (), (tensor("Y", "f32", N),), ("N",)))
    assert {binder.bind({}, sizes={"N": n}).outputs["Y"].ctypes.data % 64 for n in range(2000, 2020)} == {0}


@pytest.mark.parametrize(
    "arrays, out, message",
    [
        ({}, None, "input 'Alpha' is missing"),
        ({"Alpah": ramp()}, None, "(?s)no input called 'Alpah'.*did you mean 'Alpha'"),
        ({"Alpha": ramp(), "Y": ramp()}, None, "(?s)'Y' is an output.*out="),
        ({"Alpha": ramp().T}, None, r"'Alpha' must have shape \(2, 3\), but it has shape \(3, 2\)"),
        ({"Alpha": ramp().ravel()}, None, r"but it has shape \(6,\)"),
        ({"Alpha": np.zeros((2, 3))}, None, "'Alpha' must have dtype float32, but it has dtype float64"),
        ({"Alpha": "text"}, None, "'Alpha' must be an array, but it is of type str"),
        ({"Alpha": [[1], [2, 3]]}, None, "lists of numbers"),
        ({"Alpha": np.ma.masked_equal(ramp(), 1)}, None, "masked"),
        ({"Alpha": Foreign(np.zeros(2, object))}, None, "cannot use 'Alpha'"),
        ({"Alpha": ramp()}, {"W": ramp()}, "(?s)no output called 'W'.*Y, Z"),
        ({"Alpha": ramp()}, ramp(), "out= must map"),
        ({"Alpha": ramp()}, {"Y": ramp().tolist()}, "'Y' must be an array"),
        ({"Alpha": ramp()}, {"Y": read_only()}, "'Y' is read-only"),
        ({"Alpha": ramp()}, {"Z": ramp()}, r"'Z' must have shape \(3,\)"),
        ({"Alpha": ramp()}, {"Y": np.lib.stride_tricks.as_strided(ramp(), (2, 3), (4, 4))}, "share memory"),
        ({"Alpha": ramp()}, {"Y": (shared := ramp()), "Z": shared[1]}, "'Y' and 'Z' overlap"),
    ],
)
def test_bad_arguments_are_named(arrays, out, message):
    with pytest.raises(SureError, match=message):
        FIXED.bind(arrays, out)


@pytest.mark.parametrize("numbers", [[1.5], [2**31], [float("nan")]])
def test_lists_for_integers_must_fit(numbers):
    with pytest.raises(SureError, match="whole numbers"):
        Binder(Signature("k", (tensor("X", "i32", 1),), (), ())).bind({"X": numbers})


def bind_vectors(extents, lengths, sizes=None):
    inputs = tuple(tensor(name, "f64", extent) for name, extent in zip("AB", extents, strict=True))
    binder = Binder(Signature("k", inputs, (tensor("Y", "f64", M, N - 2),), ("M", "N")))
    return binder.bind({name: np.zeros(n) for name, n in zip("AB", lengths, strict=True)}, sizes=sizes)


@pytest.mark.parametrize(
    "extents, lengths, sizes, wanted",
    [
        ((N, M), (5, 2), None, (2, 5)),
        ((M + N - 1, N * 2), (9, 6), None, (7, 3)),
        ((M + N, M - N), (10, 4), None, (7, 3)),
        ((N // 2 + M, N), (5, 7), None, (2, 7)),
        ((N - 1, M), (0, 3), None, (3, 1)),
        ((N // 2, M), (3, 1), {"N": np.int64(7)}, (1, 7)),
    ],
)
def test_sizes_are_solved(extents, lengths, sizes, wanted):
    call = bind_vectors(extents, lengths, sizes)
    assert tuple(call.sizes.items()) == (("M", wanted[0]), ("N", wanted[1]))
    assert call.outputs["Y"].shape == (wanted[0], max(0, wanted[1] - 2))


@pytest.mark.parametrize(
    "extents, lengths, sizes, message",
    [
        (
            (N, N + 1),
            (3, 5),
            {"M": 1},
            r"(?s)'B' must have shape \(N \+ 1,\) = \(4,\).*N = 3 from the shape \(3,\) of 'A'",
        ),
        ((N, M), (3, 5), {"N": 4}, r"(?s)'A' must have shape.*N = 4 from sizes="),
        ((N * 2, M), (5, 1), None, r"'A' must have shape \(2\*N,\)"),
        ((N, M), (0, 1), None, "'N' must be at least 1"),
        ((N, N), (1, 1), {"M": -1}, "'M' must be at least 1"),
        ((N, N), (1, 1), {"M": 2**70}, "'M' must be at most"),
        ((N, N), (1, 1), {"M": 2.0}, "'M' must be an integer"),
        ((N, N), (1, 1), {"Q": 2}, "no symbolic size called 'Q'"),
        ((N, N), (1, 1), None, "'M' cannot be read"),
        ((N // 2, M), (3, 1), None, "'N' cannot be read"),
        ((N - 2, M), (0, 1), None, "'N' cannot be read"),
        ((4, 4), (4, 4), {"M": 2**40, "N": 2**40}, "not enough memory for 'Y'"),
    ],
)
def test_bad_sizes_are_explained(extents, lengths, sizes, message):
    with pytest.raises(SureError, match=message):
        bind_vectors(extents, lengths, sizes)
