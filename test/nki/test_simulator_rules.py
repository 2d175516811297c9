"""One small kernel for each rule of the machine. The line at fault is the last, or the one marked `# <-`."""

import numpy as np
import pytest

from support.kernels import assert_refused, kernel_text, run_kernel

X = np.ones((128, 64), np.float32)
# Two tiles of zeros, a tile to write, a column, unwritten PSUM, and tiles of other types.
TILES = (
    "a = sbuf(64, 64); b = sbuf(64, 64); d = sbuf(64, 64); c = sbuf(64, 1); p = psum(64, 64); "
    "h = nl.zeros((64, 64), nl.bfloat16); i = nl.zeros((64, 64), nl.int32); "
    "u = nl.zeros((64, 64), nl.uint8); "
    "e = nl.zeros((64, 64), nl.float8_e4m3); one = nl.ones((1, 1), nl.int32)\n"
)


def rules(table):
    """Each entry is a kernel's lines, then `! ` and a part of the message."""
    entries = [entry.strip().split("\n! ") for entry in table.strip().split("\n\n")]
    return pytest.mark.parametrize(("body", "message"), entries, ids=[message for _, message in entries])


def assert_rule(body, message, **options):
    assert_refused(kernel_text(TILES + body), message, X, **options)


@rules("""
nisa.tensor_copy(d, a, mask=c)
! unexpected keyword argument 'mask'

nisa.tensor_tensor(a, b, op=nl.add)
! missing 1 required positional argument

nisa.tensor_copy(d, nisa.tensor_copy(b, a))
! not the handle of an instruction

nisa.tensor_copy(d, a, engine=5)
! engine cannot be 5

nl.ndarray((1, 1), nl.float32, buffer="sbuf")
! buffer cannot be 'sbuf'

nl.ndarray((1, 1), "float64")
! no type float64

nl.arange(4)
! gone from NKI

nisa.tensor_cpy(d, a)
! has no 'tensor_cpy'

nisa.rand2(d, 0, 1)
! is not simulated

d[...] = a
! cannot be assigned to

d = a + b
! operators do not apply to tensors

if c: pass
! no test can depend on them

nl.program_id(1)
! only axis 0

assert x.shape[0] == 3, "three rows"
! AssertionError: three rows
""")
def test_signatures(body, message):
    assert_rule(body, message)


@rules("""
nl.ndarray((129, 4), nl.float32)
! at most 128 partitions

nl.ndarray((4,), nl.float32)
! needs a partition axis and a free axis

nl.ndarray((4, 0), nl.float32)
! is empty

nl.ndarray((4, 2.0), nl.float32)
! must be a compile-time integer

nl.ndarray((1, 53247), nl.float32)
! over the capacity of SBUF

nl.ndarray((1, 4097), nl.float32, nl.psum)
! over the capacity of PSUM

nl.ndarray((1, 1), nl.float32, name="t"); nl.ndarray((1, 1), nl.float32, name="t")
! named 't' already

nl.ndarray((1, 1), nl.float32, nl.psum, address=(0, 1024))
! multiple of 2048

nl.ndarray((64, 1), nl.float32, address=(96, 0))
! outside the 128 partitions

nl.ndarray((1, 1), nl.float32, nl.hbm, address=(0, 0))
! only tiles in SBUF or PSUM have an address

s = nl.zeros((1, 30000), nl.float32)
t = nl.zeros((1, 30000), nl.float32)  # <-
nisa.tensor_copy(t, s)
return x
! takes SBUF over its capacity

sums = []
for k in range(9):
    sums.append(nl.zeros((1, 1), nl.float32, nl.psum))  # <-
for s in sums:
    nisa.tensor_copy(c[0], s)
return x
! 9 banks

return a
! must be in shared HBM, but this one is in SBUF

return nl.ndarray((1,), nl.float32, nl.hbm)
! this one is in private HBM

return x, 3
! a tensor or a tuple of tensors
""")
def test_allocation(body, message):
    assert_rule(body, message)


@rules("""
a[:, 60:65]
! the slice 60:65 is out of range

a[:, 5:5]
! the slice 5:5 is empty

a[:, ::-1]
! step must be at least 1

x[nl.ds(-2, 1)]
! from -2 is out of range

a.slice(1, -3, 64)
! negative bound

x[128]
! index 128 is out of range

a[0, 0, 0]
! too many subscripts

a.reshape((32, 128))
! would change the partition axis

a.reshape((64, 63))
! has 4096 elements

x[:, :32].reshape((4096,))
! no strides give the shape

a.permute((1, 0))
! partition axis of a tile cannot be moved

a.permute((0, 0))
! not a permutation

a[0].broadcast(0, 4)
! cannot be broadcast

a.broadcast(1, 4)
! has size 64, not 1

a.flatten_dims(0, 1)
! cannot be merged

a.rearrange(("p", ("h", "w")), ("p", "w", "h"), {"h": 5})
! does not split an axis of size 64

a[:, ::2].view(nl.uint8)
! contiguous last axis

h[:, 1:3].view(nl.float32)
! not a whole number of float32

a.ap([[32, 64], [1, 32]])
! the partition stride is 32

a.ap([[64, 2], [1, 8]], 60)
! reaches element 67 of a partition

x.ap([[64, 128], [1, 64]], 1)
! spans elements 1 to 8192

x.ap([[-1, 4]], 8)
! negative stride

x[1:].ap([[1, 4]], 0)
! is ambiguous

x.ap([[1, 4]], scalar_offset=one, vector_offset=one)
! cannot both be given

a.vector_select(0, one)
! only rows of HBM

x.select(0, one).select(0, one)
! only one run-time index

x.vector_select(0, i[:, 0])[:5]
! gathered axis
""")
def test_views(body, message):
    assert_rule(body, message)


@rules("""
nisa.tensor_copy(d, x[:64])
! src must be in SBUF or PSUM, but it is in shared HBM

nisa.memset(p, 0, nisa.engine.gpsimd)
! dst must be in SBUF, but it is in PSUM

nisa.tensor_copy(d[:16], a[16:32])
! starts at partition 16

nisa.memset(sbuf(128, 1)[32:96], 0)
! of 64 partitions must start at 0 or 64

nisa.memset(nl.ndarray((8, 1), nl.float32, address=(8, 0)), 0)
! starts at partition 8

nisa.tensor_tensor(d[:32], a[:32], b[32:], nl.add)
! same partition, not at 0 and 32

nisa.tensor_copy(d[:32], a[::2])
! steps over partitions

nisa.tensor_copy(d, c)
! as many elements in each

nisa.memset(sbuf(1, 3, 3, 3, 3)[:, :2, :2, :2, :2], 0)
! 4 free axes

nisa.memset(nl.ndarray((1, 65536), nl.uint8), 0)
! can count to 65535

nisa.memset(nl.ndarray((1, 2, 32768), nl.uint8)[:, :, :2], 0)
! step by 32767

nisa.memset(nl.ndarray((1, 3, 30000), nl.uint8), 0)
! in SBUF has at most 65536

nisa.memset(nl.ndarray((1, 5000), nl.bfloat16, nl.psum), 0)
! in PSUM has at most 4096

nisa.tensor_copy(a[:, 1:], a[:, :63])
! overlaps an input

nisa.tensor_copy(c.broadcast(1, 64), a)
! names some elements twice

nisa.memset(d.ap([[64, 64], [2, 3], [1, 3]]), 0)
! dst names some elements twice
""")
def test_compute_operands(body, message):
    assert_rule(body, message)


@rules("""
nisa.dma_copy(d, p)
! but it is in PSUM

nisa.dma_copy(x[:64], a)
! inputs are read-only

nisa.dma_copy(d, x)
! has 4096 elements, but src

nisa.dma_copy(a[1:], a[:63])
! overlaps an input

nisa.dma_copy(h, a, dge_mode=nisa.dge_mode.hwdge)
! with hwdge, src must be bfloat16

nisa.dma_copy(d, a, engine=nisa.engine.sync)
! with an engine, dge_mode

nisa.dma_copy(d, a, priority=1)
! priority needs trn3

nisa.dma_copy(d, x.vector_select(0, i[:, 0]), dge_mode=nisa.dge_mode.hwdge)
! with a vector_offset

nisa.dma_copy(d[0], x[127:].select(0, one))
! run-time index takes the view out of range

nisa.dma_copy(d[0], x.select(0, c[0]))
! must have an integer type

nisa.dma_transpose(h, a)
! dst must be float32

nisa.dma_transpose(u, nl.copy(u))
! 2 or 4 bytes wide

nisa.dma_transpose(d.reshape((64, 8, 8)), a)
! has shape (64, 64), but dst

nisa.dma_transpose(d[:, 4:12], a[:8])
! starts at byte 16 of its partitions, but must be aligned to 32

nisa.dma_transpose(nl.ndarray((64, 64), nl.float32, address=(0, 8)), a)
! starts at byte 8 of its partitions

nisa.dma_transpose(d, a, axes=(0, 1))
! the permutation is (1, 0)

nisa.dma_transpose(d, a, dge_mode=nisa.dge_mode.swdge)
! cannot be dge_mode.swdge

nisa.dma_transpose(h, nl.copy(h), dge_mode=nisa.dge_mode.hwdge)
! hwdge cannot transpose

nisa.dma_compute(d, [a, b], nl.add, [1.0, 2.0])
! every scale must be 1.0
""")
def test_dma(body, message):
    assert_rule(body, message)


@rules("""
nisa.nc_matmul(d, a, b)
! dst must be in PSUM

nisa.nc_matmul(p, a, psum(64, 64))
! moving must be in SBUF

nisa.nc_matmul(p, a[:32], b)
! the axis they contract

nisa.nc_matmul(p, sbuf(64, 129), b)
! the limit is 128

nisa.nc_matmul(p, a, b[:, :32])
! dst must have 64 partitions of 32 elements

nisa.nc_matmul(psum(64, 513), a, sbuf(64, 513))
! spans 2 PSUM banks

nisa.nc_matmul(psum(64, 1024)[:, 480:544], a, b)
! the limit on trn2 is 1

nisa.nc_matmul(p[:16], a.reshape((64, 8, 8))[:, :4, :4], b)
! stationary has 2 free axes

nisa.nc_matmul(p, a, h)
! do not mix

nisa.nc_matmul(p, i, i)
! stationary cannot be int32

nisa.nc_matmul(p, h, e.view(nl.float8_e4m3fn))
! moving cannot be float8_e4m3fn

nisa.nc_matmul(nl.ndarray((64, 64), nl.bfloat16, nl.psum), h, h)
! dst must be float32, not bfloat16

nisa.nc_matmul(p, a, b, tile_size=(64, 64))
! go together

nisa.nc_matmul(p, a, b, tile_position=(0, 32), tile_size=(64, 64))
! no array tile

nisa.nc_matmul(p, a, b, tile_position=(0, 0), tile_size=(32, 64))
! too many for tile_size

nisa.nc_matmul(p, a, b, tile_position=(0, 64), tile_size=(64, 64))
! dst must start at partition 64

nisa.nc_matmul(p, h, h, perf_mode=nisa.matmul_perf_mode.double_row)
! with double_row, stationary must be float8

nisa.nc_matmul(p, e, e, perf_mode=nisa.matmul_perf_mode.double_row)
! must have shape (K, 2, ...)

nisa.nc_matmul(p, nl.add(a, 2.0), b, is_stationary_onezero=True)
! other than 0 and 1

nisa.nc_matmul(p, a, b, is_transpose=True)
! identity or permutation

nisa.nc_matmul(p, a, b, accumulate=True)
! which no matmul has written

nisa.nc_matmul(p[:, :8], a, b[:, :8], accumulate=False)
nisa.nc_matmul(p[:, :9], a, b[:, :9], accumulate=True)
! undefined accumulation onto element [0, 8]

nisa.memset(p, 0); nisa.nc_matmul(p, a, b)
! something other than a matmul wrote

nisa.nc_matmul(p[:, :8], a, b[:, :8], accumulate=False)
nisa.nc_matmul(p[:, 8:16], a, b[:, :8], accumulate=False)
nisa.nc_matmul(p[:, :8], a, b[:, :8], accumulate=True)
! interrupted by another

nisa.nc_transpose(d, a, nisa.engine.vector)
! at most 32 x 32

nisa.nc_transpose(d, a, nisa.engine.tensor)
! on the tensor engine, dst must be in PSUM

nisa.nc_transpose(p, h)
! dst must be bfloat16

nisa.nc_transpose(nl.ndarray((64, 64), e.dtype, nl.psum), e)
! 16-bit slots
""")
def test_tensor_engine(body, message):
    assert_rule(body, message)


@rules("""
nisa.tensor_tensor(d, p, p, nl.add)
! data1 and data2 cannot both be in PSUM

nisa.tensor_tensor(d, a, b, nl.divide)
! no engine divides

nisa.tensor_tensor(d, a, b, nl.max)
! op cannot be nl.max

nisa.tensor_tensor(d, a, p, nl.power)
! data2 must be in SBUF

nisa.tensor_tensor(d, a, b, nl.abs_max)
! it needs trn3

nisa.tensor_tensor(d, a, b, nl.bitwise_or)
! must have an integer type

nisa.tensor_tensor(i, i, u, nl.bitwise_or)
! do not convert

nisa.tensor_scalar(d, a, nl.add, h[:, 0])
! operand0 must be float32

nisa.tensor_scalar(d, a, nl.add, b)
! operand0 must have 64 partitions of 1 element

nisa.tensor_scalar(i, i, nl.bitwise_and, 1, op1=nl.add, operand1=1)
! op1 cannot be nl.add

nisa.tensor_scalar(d, a, nl.abs, 2.0)
! takes one operand

nisa.tensor_scalar(d, a, nl.maximum, 0.0, engine=nisa.engine.scalar)
! can only multiply, add

nisa.tensor_scalar(d, a, nl.add, 0.0, engine=nisa.engine.gpsimd)
! engine cannot be engine.gpsimd

nisa.scalar_tensor_tensor(d, p, nl.add, 1.0, nl.add, p)
! data and operand1 cannot both be in PSUM

nisa.activation(d, nl.cos, a)
! op cannot be nl.cos

nisa.activation(d, nl.exp, a, scale=h[:, 0])
! scale must be float32

nisa.activation(d, nl.exp, a, bias=c.view(nl.tfloat32))
! bias cannot be tfloat32

nisa.activation_reduce(d, nl.exp, a, nl.maximum, c)
! reduce_op cannot be nl.maximum

nisa.activation(d, nl.exp, a, reduce_res=c, reduce_cmd=nisa.reduce_cmd.reduce)
! needs a reduce_op

nisa.activate2(d, nl.exp, a, 1.0, 0.0, nl.multiply, nl.add)
! needs trn3

nisa.memset(i, 1.0)
! int32 cannot hold 1.0

nisa.memset(u, 256)
! uint8 cannot hold 256

nisa.tensor_copy(d, i.view(nl.float8_e5m2_x4))
! packed type

nisa.iota(i, [[1, 63]])
! counts multiply to 64

nisa.affine_select(d, [[1, 64]], 0, p, 0.0)
! on_true_tile must be in SBUF

nisa.tensor_copy_predicated(d, a, i)
! predicate must be uint8

nisa.tensor_copy_predicated(d, h, u)
! src must be float32

nisa.select_reduce(d, u, i, 0.0)
! on_true cannot be int32

nisa.range_select(d, a, nl.not_equal, nl.less, c, c)
! cannot be nl.not_equal

nisa.range_select(d, a, nl.less, nl.less, c, c, on_false_value=0.0)
! most negative float32

nisa.nc_stream_shuffle(d, a, [0] * 31)
! must list 32 partitions

nisa.nc_n_gather(d, a, nl.full((64, 64), 64, nl.uint32))
! index 64 is out of range

nisa.tensor_reduce(d[:, :8], nl.add, a.reshape((64, 8, 8)), 1)
! axis 1 is not a trailing run

nisa.tensor_reduce(c, nl.add, a, (0, 1))
! is not a trailing run

nisa.tensor_reduce(d, nl.add, a, 1)
! dst must have 64 partitions of 1 element

nisa.tensor_reduce(u[:, 0], nl.bitwise_or, nl.copy(u), 1, negate=True)
! negate does not apply

nisa.tensor_partition_reduce(d[0], nl.minimum, a)
! op cannot be nl.minimum

nisa.tensor_tensor_scan(d, p, p, 0.0, nl.add, nl.add)
! data0 and data1 cannot both be in PSUM

nisa.tensor_scalar_cumulative(d, i, nl.add, nl.add, 0.0)
! src cannot be int32

nisa.bn_stats(d[:, :6], sbuf(64, 513))
! the limit is 512

nisa.bn_aggr(d[:, :2], a)
! must hold triples

nisa.max8(d[:, :8], a[:, :7])
! must have 8 to 16384
""")
def test_vector_and_scalar_engines(body, message):
    assert_rule(body, message)


@rules("""
for k in nl.dynamic_range(2): a[:, k + 1]
! Python cannot compute with

for k in nl.dynamic_range(2): nisa.register_move(k, 0)
! read-only

nl.fori_loop(0, nisa.register_alloc(), print)
! register is uninitialised

nl.fori_loop(4, 0, print, -1)
! step must be positive

for k in nl.dynamic_range(2): t = sbuf(64, 64)
nisa.tensor_copy(d, t)
! does not outlive its pass

nisa.core_barrier(x, (0, 1))
! needs a launch on two cores
""")
def test_control(body, message):
    assert_rule(body, message)


@rules("""
out = nl.ndarray((64, 64), nl.float32, nl.shared_hbm)  # <-
nisa.dma_copy(out[:63], a[:63])
return x, out
! element [63, 0] of result 1 is undefined

t = nl.ndarray((64, 64), nl.float32)  # <-
nisa.tensor_copy(t[:, :63], a[:, :63])
return output(nl.sum(nl.multiply(t, 0.0), 1))
! an uninitialised element of the SBUF tile

t = nl.ndarray((64, 64), nl.float32)  # <-
nisa.memset(t[:32], 0)
nisa.nc_matmul(p, t, a)
return output(p)
! element [0, 0] of the result is undefined

t = nl.ndarray((64, 64), nl.int32)  # <-
return output(nl.less(t, 0))
! uninitialised

t = nl.ndarray((64, 1), nl.float32)  # <-
nisa.tensor_tensor_scan(d, a, b, t, nl.multiply, nl.add)
return output(d[:, 63])
! uninitialised

t = nl.ndarray((64, 1), nl.float32)  # <-
nisa.memset(t.view(nl.uint16)[:, 0], 0)
return output(t)
! uninitialised

t = nl.ndarray((64, 64), nl.float32)  # <-
nisa.tensor_copy_predicated(t, a, u)
return output(t)
! uninitialised

t = nl.ndarray((1, 1), nl.int32)  # <-
nisa.dma_copy(d[0], x.select(0, t))
! the run-time index at line

nisa.activation(d, nl.copy, a, None, 1.0, nl.add, c, nisa.reduce_cmd.reduce)  # <-
return output(c)
! accumulator, uninitialised

nisa.activation(d, nl.rsqrt, a)  # <-
return output(d)
! nl.rsqrt of a value outside its valid range

nisa.nc_stream_shuffle(d[:32], a[0], [1] * 32)  # <-
return output(d)
! a partition that src does not have

s = nl.ndarray((64, 64), nl.float32, address=(0, 0))  # <-
t = nl.ndarray((32, 64), nl.float32, address=(32, 128))
nisa.memset(s, 1); nisa.memset(t, 2)
return output(s)
! element [32, 32] of the result is undefined: it depends on a part of this tile that another
""")
def test_undefined_values(body, message):
    assert_rule(body, message)


@pytest.mark.parametrize(
    "body",
    [
        "nl.ndarray((1, 53246), nl.float32)",
        "for k in range(20): t = sbuf(1, 30000); nisa.tensor_copy(t, t); nisa.memset(psum(1, 512), 0)",
        "nisa.memset(sbuf(128, 1)[96:], 0); nisa.dma_copy(d[5:8], a[17:20])",
        "nisa.tensor_copy(a[:, ::2], a[:, 1::2]); nisa.tensor_copy(a[32:], a[:32])",
        "nisa.memset(d.ap([[64, 64], [2, 3], [3, 2]]), 0)",
        "nisa.memset(sbuf(1, 2, 2, 2, 2, 2), 0)",
        "nisa.nc_matmul(p[:32], a[:, :32], b, accumulate=False)"
        "; nisa.nc_matmul(p[32:], a[:, :32], b, accumulate=False)"
        "; nisa.nc_matmul(p[:32], a[:, :32], b, accumulate=True)",
    ],
)
def test_just_inside_the_limits(body):
    assert run_kernel(kernel_text(f"{TILES}{body}\nreturn output(b)"), "kernel", X).shape == (64, 64)


def test_limits_follow_the_target():
    source = kernel_text("t = nl.ones((1, 60000), nl.float32)  # <-\nreturn output(t)")
    assert run_kernel(source, "kernel", X, target="trn3").sum() == 60000
    assert_refused(source, "capacity of SBUF on trn2", X, target="trn2")
    assert_rule("nisa.nc_matmul(p, e, e.view(nl.float8_e4m3fn))", "do not mix", target="trn3")
    assert_rule("nisa.dma_copy(d, a, priority=4)", "priority must be", target="trn3")
