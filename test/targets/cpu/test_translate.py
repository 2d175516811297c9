"""Vectors, memory and control flow, and what the translator refuses."""

import re
from dataclasses import replace

import numpy as np
import pytest

from support.guarded import GuardedKernel
from support.native import function_of, kernel_of, parallel, tensor
from sure_ir import SureError
from sure_ir.dialects.affine import Affine
from sure_ir.targets.cpu.aot import object_file
from sure_ir.targets.cpu.compile import llvm_text
from sure_ir.targets.cpu.host import cpu_target

RAMP = np.arange(1, 9, dtype=np.float32)
V4, V8 = "vector<4xf32>", "vector<8xf32>"


def on_ramp(code, lanes):
    """%r as a list, where %x holds 1 to 8 and %y holds 1 to 4."""
    store = (
        f"vector.store %r, %Z[%c0] : $Z, vector<{lanes}xf32>" if lanes else "memref.store %r, %Z[%c0] : $Z"
    )
    body = f"%x = vector.load %X[%c0] : $X, {V8}\n%y = vector.load %X[%c0] : $X, {V4}\n{code}\n{store}"
    function = function_of(body, [tensor("X", "f32", 8)], [tensor("Z", "f32", lanes or 1)])
    return kernel_of(*function)(X=RAMP)["Z"].tolist()


@pytest.mark.parametrize(
    "code, wanted",
    [
        (f"%r = vector.shuffle %y, %x [3, 4, 11] : {V4}, {V8}", [4, 1, 8]),
        (f"%r = vector.shuffle %x, %y [7, 8, 11, 0, 0] : {V8}, {V4}", [8, 1, 4, 1, 1]),
        (
            f"%e = vector.extract %x[6] : f32 from {V8}\n%r = vector.insert %e, %y[%c1] : f32 into {V4}",
            [1, 7, 3, 4],
        ),
        (
            f"%e = vector.extract %x[%c2] : f32 from {V8}\n%r = vector.broadcast %e : f32 to {V4}",
            [3, 3, 3, 3],
        ),
        (
            f"%k = arith.constant dense<[0.5, 1.0, -2.0, 0.0]> : {V4}\n%r = vector.fma %y, %k, %y : {V4}",
            [1.5, 4, -3, 4],
        ),
        (
            f"""%d = vector.bitcast %y : {V4} to vector<2xf64>
            %s = vector.shuffle %d, %d [1, 0] : vector<2xf64>, vector<2xf64>
            %r = vector.bitcast %s : vector<2xf64> to {V4}""",
            [3, 4, 1, 2],
        ),
    ],
)
def test_lanes_move_as_asked(code, wanted):
    assert on_ramp(code, len(wanted)) == wanted


@pytest.mark.parametrize(
    "kind, flags, wanted",
    [
        ("add", "none", 2**27),  # each small term is lost in turn
        ("add", "reassoc", 2**27 + 32),
        ("mul", "none", 2**27 * 40320),
        ("maximumf", "none", 2**27),
        ("minimumf", "none", 1),
    ],
)
def test_reductions_keep_their_order_unless_freed(kind, flags, wanted):
    code = f"""%seed = arith.constant {2**27}.0 : f32
        %r = "vector.reduction"(%x, %seed)
          <{{kind = #vector.kind<{kind}>, fastmath = #arith.fastmath<{flags}>}}> : ({V8}, f32) -> f32"""
    assert on_ramp(code, None) == [wanted]


MASKED_COPY = """
    %rest = arith.constant dense<-1.0> : vector<16xf32>
    scf.for %i = %c0 to %N step %c16 {
      %left = arith.subi %N, %i : index
      %fewer = arith.subi %left, %c2 : index
      %read = "vector.create_mask"(%fewer) : (index) -> vector<16xi1>
      %write = "vector.create_mask"(%left) : (index) -> vector<16xi1>
      %x = "vector.maskedload"(%X, %i, %read, %rest)
        : ($X, index, vector<16xi1>, vector<16xf32>) -> vector<16xf32>
      "vector.maskedstore"(%Z, %i, %write, %x) : ($Z, index, vector<16xi1>, vector<16xf32>) -> ()
    }"""


def test_masks_cover_ragged_ends():
    kernel = kernel_of(*function_of(MASKED_COPY, [tensor("X", "f32", "N")], [tensor("Z", "f32", "N")], ["N"]))
    for count in (2, 16, 17, 37):
        buffer = np.zeros(count + 16, np.float32)
        kernel(X=np.arange(count, dtype=np.float32), out={"Z": buffer[:count]})
        assert buffer.tolist() == [*range(count - 2), -1, -1] + [0] * 16


@pytest.mark.parametrize("count", [3, 9, 20])
def test_a_mask_of_several_registers_touches_nothing_beyond_it(count):
    body = MASKED_COPY.replace("%N", "%count").replace("16x", "32x").replace("step %c16", "step %count")
    tensors = [tensor("X", "f32", count - 2)], [tensor("Z", "f32", count)]
    function = function_of(f"%count = arith.constant {count} : index{body}", *tensors)
    for outputs in GuardedKernel(*function, cpu_target("avx2")).runs({"X": np.arange(count - 2)}):
        assert outputs["Z"].tolist() == [*range(count - 2), -1, -1]


def test_loops_and_branches_carry_values():
    body = """
        %zero = arith.constant 0 : i32
        %down = arith.constant -3 : index
        %odd, %even = scf.for %i = %down to %N step %c1 iter_args(%a = %zero, %b = %zero) -> (i32, i32) {
          %n = arith.index_cast %i : index to i32
          %bit = arith.andi %i, %c1 : index
          %is_odd = arith.cmpi ne, %bit, %c0 : index
          %p, %q = scf.if %is_odd -> (i32, i32) {
            %sum = arith.addi %a, %n : i32
            scf.yield %sum, %b : i32, i32
          } else {
            %sum = arith.addi %b, %n : i32
            scf.yield %a, %sum : i32, i32
          }
          scf.if %is_odd {
            memref.store %n, %Z[%c2] : $Z
          }
          scf.yield %p, %q : i32, i32
        }
        %kept = scf.for %i = %N to %c1 step %c1 iter_args(%a = %odd) -> (i32) {
          scf.yield %zero : i32
        }
        memref.store %kept, %Z[%c0] : $Z
        memref.store %even, %Z[%c1] : $Z"""
    kernel = kernel_of(*function_of(body, [], [tensor("Z", "i32", 3)], ["N"]))
    assert kernel(sizes={"N": 10})["Z"].tolist() == [sum(range(-3, 10, 2)), sum(range(-2, 10, 2)), 9]


def test_dynamic_extents_follow_the_signature():
    n = Affine.of("N")
    fill = """scf.for %j = %c0 to %columns step %c1 {
          %both = arith.muli %i, %j : index
          %value = arith.index_cast %both : index to i32
          memref.store %value, %Z[%i, %c0, %j] : $Z
        }"""
    body = f"""
        %rows = "memref.dim"(%Z, %c0) : ($Z, index) -> index
        %columns = "memref.dim"(%Z, %c2) : ($Z, index) -> index
        {parallel("%i", "%c0", "%rows", "%c1", fill)}"""
    kernel = kernel_of(
        *function_of(body, [], [tensor("Z", "i32", n * 2, 1, (n + 4) // 3 + (n - 9) % 4)], ["N"])
    )
    for size in (1, 2, 7):
        wanted = np.outer(range(2 * size), range((size + 4) // 3 + (size - 9) % 4))
        np.testing.assert_array_equal(kernel(2, sizes={"N": size})["Z"][:, 0], wanted)


def test_affine_maps_round_down():
    body = """
        "memref.alloca_scope"() ({
          %r = affine.apply affine_map<(d0)[s0] -> ((d0 - s0) floordiv 3 * 10 + (d0 - s0) mod 3)> (%c1)[%N]
          %n = arith.index_cast %r : index to i32
          memref.store %n, %Z[] : $Z
          "memref.alloca_scope.return"() : () -> ()
        }) : () -> ()"""
    kernel = kernel_of(*function_of(body, [], [tensor("Z", "i32")], ["N"]))
    assert [kernel(sizes={"N": n})["Z"] for n in (1, 2, 5)] == [0, -8, -18]


def test_offsets_pass_2_to_the_31():
    body = """%far = arith.constant 40000 : index
        %x = memref.load %X[%c0] : $X
        memref.store %x, %Z[%far, %far] : $Z"""
    function = function_of(body, [tensor("X", "f16", 1)], [tensor("Z", "f16", 40001, 60000)])
    assert f"i64 {2 * (40000 * 60000 + 40000)}" in llvm_text(*function, cpu_target("host"))


def stream(attributes=""):
    body = f"""scf.for %i = %c0 to %N step %c16 {{
          %x = "vector.load"(%X, %i) {{prefetch = 256 : i64}} : ($X, index) -> vector<16xf32>
          "vector.store"(%x, %Z, %i) <{{nontemporal = true}}> {attributes} : (vector<16xf32>, $Z, index) -> ()
        }}"""
    return function_of(body, [tensor("X", "f32", "N")], [tensor("Z", "f32", "N")], ["N"])


def test_streaming_stores_work_at_any_alignment():
    kernel, x = kernel_of(*stream()), np.arange(64, dtype=np.float32)
    for start in range(16):
        assert (
            kernel(X=x, out={"Z": np.zeros(80, np.float32)[start : start + 64]})["Z"].tolist() == x.tolist()
        )


@pytest.mark.parametrize("attributes", ["", "{alignment = 64 : i64}"])
def test_streaming_stores_survive_optimisation_with_their_fence(attributes):
    text = llvm_text(*stream(attributes), cpu_target("avx512"))
    assert re.search(r"store <16 x float> .* align 64, !nontemporal", text)
    assert "call void @llvm.x86.sse.sfence" in text
    assert "call void @llvm.prefetch" in text


@pytest.mark.parametrize("size", ["4", "100000", "?"])
@pytest.mark.parametrize("op", ["alloc", "alloca"])
def test_buffers_are_aligned_and_distinct(op, size):
    type_, extent = f"memref<{size}xi32>", "%N" * (size == "?")
    body = f"""
        %a = memref.{op}({extent}) : {type_}
        %b = memref.{op}({extent}) {{alignment = 256 : i64}} : {type_}
        %at_a = "memref.extract_aligned_pointer_as_index"(%a) : ({type_}) -> index
        %at_b = "memref.extract_aligned_pointer_as_index"(%b) : ({type_}) -> index
        %low_a = arith.index_cast %at_a : index to i32
        %low_b = arith.index_cast %at_b : index to i32
        memref.store %low_a, %a[%c3] : {type_}
        "memref.copy"(%a, %b) : ({type_}, {type_}) -> ()
        %copied = memref.load %b[%c3] : {type_}
        memref.store %copied, %Z[%c0] : $Z
        memref.store %low_b, %Z[%c1] : $Z"""
    a, b = kernel_of(*function_of(body, [], [tensor("Z", "i32", 2)], ["N"]))(sizes={"N": 4})["Z"].tolist()
    assert a != b and a % 64 == 0 and b % 256 == 0


@pytest.mark.parametrize("name, machine", [("avx512", 62), ("avx2", 62), ("neon", 183)])
def test_code_is_built_for_other_processors(name, machine):
    work = """%x = vector.load %X[%i] : $X, vector<16xbf16>
        %e = math.erf %x fastmath<fast> : vector<16xbf16>
        %m = arith.maximumf %e, %x : vector<16xbf16>
        "vector.store"(%m, %Z, %i) <{nontemporal = true}> : (vector<16xbf16>, $Z, index) -> ()"""
    body = parallel("%i", "%c0", "%N", "%c16", work)
    code = object_file(
        *function_of(body, [tensor("X", "bf16", "N")], [tensor("Z", "bf16", "N")], ["N"]), cpu_target(name)
    )
    assert code[:4] == b"\x7fELF" and code[18] == machine
    assert b"__trunc" not in code and b"__extend" not in code


def test_an_unknown_processor_is_refused():
    with pytest.raises(SureError, match="unknown CPU 'z80'"):
        cpu_target("z80")


@pytest.mark.parametrize(
    "body, message",
    [
        ('"other.thing"() : () -> ()', "'other.thing'"),
        ("%v = arith.constant dense<0.0> : vector<2x2xf32>", "one fixed dimension"),
        ("%v = arith.constant dense<0.0> : tensor<2xf32>", "the type tensor<2xf32>"),
        ("%m = memref.alloc() : memref<4xf32, strided<[2]>>", "row-major"),
        ("%m = memref.alloc() {alignment = 8192 : i64} : memref<4xf32>", "alignment of 8192"),
        ('%m = "memref.cast"(%Z) : ($Z) -> memref<?xf32>', "memref.cast"),
    ],
)
def test_what_cannot_be_translated_is_named(body, message):
    with pytest.raises(SureError, match=message):
        kernel_of(*function_of(body, [], [tensor("Z", "f32", 1)]))


def test_arguments_must_match_the_signature():
    func_op, signature = function_of("", [], [tensor("Z", "f32", 1)])
    with pytest.raises(SureError, match="arguments"):
        kernel_of(func_op, replace(signature, sizes=("N",)))
