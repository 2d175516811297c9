"""The time model, against figures worked out from the formulas in docs/nki-simulator.md."""

from types import SimpleNamespace

import numpy as np
import pytest

from support.kernels import kernel_text
from sure_ir.diagnostics import SureError
from sure_ir.nki import estimate

X = SimpleNamespace(shape=(128, 4096), dtype=np.dtype(np.float32))
TILES = (
    "f = nl.ndarray((128, 512), nl.float32); h = nl.ndarray((128, 512), nl.bfloat16); p = psum(128, 512); "
    "u = nl.ndarray((128, 512), nl.uint8); c = nl.ndarray((128, 1), nl.float32); i = f.view(nl.int32); "
    "g = nl.ndarray((128, 1024), nl.bfloat16); q = p.view(nl.bfloat16)[:, :512]\n"
)


def estimated(body, **options):
    return estimate(kernel_text(f"{TILES}{body}\nreturn x"), "kernel", X, **options)


@pytest.mark.parametrize(
    ("body", "engine", "cycles"),
    [
        ("nisa.nc_matmul(p, h[:, :128], h)", "tensor", 512),
        ("nisa.nc_matmul(p[:, :8], h[:, :128], h[:, :8])", "tensor", 64),
        ("nisa.nc_matmul(p[:16, :8], h[:, :16], h[:, :8])", "tensor", 16),
        ("nisa.nc_matmul(p, f[:, :128], f)", "tensor", 2048),
        ("nisa.nc_matmul(p, f[:, :128], f, True)", "tensor", 1024),
        ("nisa.nc_transpose(p[:, :100], f[:100, :128])", "tensor", 100),
        ("nisa.nc_transpose(p[:, :10], f[:10, :128])", "tensor", 64),
        ("nisa.nc_transpose(f[:32, :32], p[:32, :32])", "vector", 64),
        ("nisa.tensor_copy(f, h)", "vector", 512),
        ("nisa.tensor_copy(f[:1], p[:1])", "vector", 512),
        ("nisa.tensor_copy(c, f[:, 0])", "vector", 64),
        ("nisa.tensor_copy(h, g[:, :512])", "vector", 128),
        ("nisa.tensor_copy(h, g[:, ::2])", "vector", 256),
        ("nisa.tensor_copy(h, q)", "vector", 256),
        ("nisa.tensor_copy(h, h, nisa.engine.scalar)", "scalar", 512),
        ("nisa.tensor_scalar(h, h, nl.add, c)", "vector", 128),
        ("nisa.tensor_tensor(f, f, f, nl.add)", "vector", 1024),
        ("nisa.tensor_tensor(f, f, p, nl.add)", "vector", 512),
        ("nisa.tensor_tensor(h, h, h, nl.add)", "vector", 512),
        ("nisa.tensor_tensor(i, i, i, nl.add)", "gpsimd", 1024),
        ("nisa.scalar_tensor_tensor(f, f, nl.add, c, nl.add, f)", "vector", 1024),
        ("nisa.activation(f, nl.exp, p, bias=c, scale=2.0)", "scalar", 512),
        ("nisa.activation_reduce(f, nl.exp, p, nl.add, c)", "scalar", 576),
        ("nisa.tensor_reduce(c, nl.add, f, 1)", "vector", 512),
        ("nisa.tensor_reduce(g[:, 0], nl.maximum, h, 1)", "vector", 256),
        ("nisa.tensor_tensor_scan(f, f, f, 0.0, nl.add, nl.add)", "vector", 1024),
        ("nisa.reciprocal(f, f)", "vector", 4096),
        ("nisa.bn_stats(f[:, :6], h)", "vector", 512),
        ("nisa.bn_aggr(f[:, :2], h[:, :300])", "vector", 1300),
        ("nisa.memset(h, 1.0)", "vector", 512),
        ("nisa.memset(h, 0.0)", "vector", 256),
        ("nisa.tensor_copy_predicated(f, 0.0, u)", "vector", 1024),
        ("nisa.tensor_copy_predicated(f, p, u)", "vector", 512),
        ("nisa.iota(i, [[1, 512]])", "gpsimd", 662),
        ("nisa.affine_select(f, [[1, 512]], 0, f, 0.0)", "gpsimd", 662),
        ("nisa.tensor_partition_reduce(f[0], nl.add, h)", "gpsimd", 150 + 128 * 512 // 8),
    ],
)
def test_cycles_of_an_instruction(body, engine, cycles):
    result = estimated(body)
    assert result.cycles == {"tensor": 0, "vector": 0, "scalar": 0, "gpsimd": 0, engine: cycles}
    assert (result.bottleneck, result.instructions) == (engine, 1)
    hertz = {"tensor": 2.4e9, "vector": 0.96e9}.get(engine, 1.2e9)
    assert result.seconds == pytest.approx(cycles / hertz + 1.3e-6)


def test_trn3_has_its_own_rates():
    result = estimated(
        "nisa.tensor_copy(h, h, nisa.engine.scalar); nisa.reciprocal(f, f); nisa.dma_copy(f, x[:, :512])",
        target="trn3",
    )
    assert result.scalar_cycles == 256
    assert result.busy_seconds["vector"] == pytest.approx(4096 / 1.2e9)
    assert result.dma_seconds == pytest.approx(8 * (2048 + 256) / 33e9)


@pytest.mark.parametrize(
    ("bands", "cycles"),
    [(((0, 512), (32, 100), (64, 512), (96, 300)), 512), (((0, 100), (32, 200), (0, 300), (32, 50)), 500)],
)
def test_matmuls_on_disjoint_array_tiles_overlap(bands, cycles):
    matmul = "nisa.nc_matmul(p[{0} : {0} + 32, :{1}], h[:, :32], h[:, :{1}], "
    matmul += "tile_position=(0, {0}), tile_size=(128, 32))"
    assert estimated("\n".join(matmul.format(*band) for band in bands)).tensor_cycles == cycles


@pytest.mark.parametrize(
    ("body", "engine_bytes", "run", "hbm_bytes"),
    [
        ("nisa.dma_copy(f, x[:, :512])", 8 * 2048, 2048, 128 * 2048),
        ("nisa.dma_copy(f[:4], x[:4, :512])", 4 * 2048, 2048, 4 * 2048),
        ("nisa.dma_copy(f[4:12], x[:8, :512])", 4 * 2048, 2048, 8 * 2048),
        ("nisa.dma_copy(f, x[:, :1024:2])", 8 * 2048, 4, 128 * 2048),
        ("nisa.dma_copy(f[:32, :128], x[0])", 8 * 512, 512, 32 * 512),
        ("nisa.dma_copy(f.reshape((128, 8, 64))[:, :, :16], x[:, :128])", 8 * 512, 64, 128 * 512),
        ("nisa.dma_copy(f[:8], x[:8, :512]); nisa.dma_copy(f[8:16], x[:8, :512])", 8 * 2048, 2048, 16 * 2048),
        ("nisa.dma_copy(f[:8], x[:8, :512]); nisa.dma_copy(f[:8], x[:8, :512])", 16 * 2048, 2048, 16 * 2048),
        ("nisa.dma_copy(h, g[:, :512])", 8 * 1024, 1024, 0),
        ("nisa.dma_copy(nl.ndarray(x.shape, x.dtype, nl.hbm), x)", 2**17, 2**21, 2**22),
    ],
)
def test_dma(body, engine_bytes, run, hbm_bytes):
    result = estimated(body)
    assert result.dma_seconds == pytest.approx(engine_bytes / (23e9 * run / (run + 256)))
    assert result.hbm_bytes == hbm_bytes


def test_many_small_transfers_are_bound_by_the_queue():
    result = estimated("for k in range(100): nisa.dma_copy(f[k], x[k, :512])")
    assert (result.bottleneck, result.transfers) == ("dma queue", 100)
    assert result.seconds == pytest.approx(100 * 300e-9 + 1.3e-6)


def test_peaks_count_only_tiles_that_are_live_together():
    result = estimated("nisa.tensor_copy(f, p); nisa.tensor_copy(h, f); nisa.tensor_copy(u, h)")
    assert (result.sbuf_peak_bytes, result.psum_peak_banks) == (2048 + 1024, 1)


def test_two_cores_take_as_long_as_the_busier():
    result = estimated(
        "me = nl.program_id(0); nisa.dma_copy(f, x[:, :512]); nisa.sendrecv(c, c, 1 - me, 1 - me, 0)\n"
        "for k in range(10 + 10 * me): nisa.nc_matmul(p, h[:, :128], h)",
        cores=2,
    )
    assert (result.tensor_cycles, result.hbm_bytes, result.instructions) == (20 * 512, 2 * 128 * 2048, 34)


def test_tensors_need_no_memory():
    huge = SimpleNamespace(shape=(2**20, 2**20), dtype="bfloat16")
    body = "out = nl.ndarray(x.shape, x.dtype, nl.shared_hbm)\nnisa.dma_copy(out, x)\nreturn out"
    assert estimate(kernel_text(body), "kernel", huge).hbm_bytes == 2**42


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("nisa.tensor_copy(sbuf(1, 30000), sbuf(1, 30000))", "SBUF over its capacity"),
        ("nisa.tensor_copy(f[1:], p[1:])", "starts at partition 1"),
        (
            "n = nisa.register_alloc(); nisa.register_load(n, i[0, 0]); nl.fori_loop(0, n, print)",
            "depends on data",
        ),
    ],
)
def test_refused(body, message):
    with pytest.raises(SureError, match=message):
        estimated(body)


def test_the_report():
    result = estimated("nisa.dma_copy(f, x[:, :512]); nisa.nc_matmul(p, f[:, :128], f)")
    assert str(result).split("\n") == [
        "Estimate for kernel on trn2, 1 core (a model, not a measurement)",
        "  time          2.15 us",
        "  bottleneck    tensor",
        "  phases        1",
        "  tensor        0.85 us (40%), 2,048 cycles",
        "  vector        0.00 us (0%), 0 cycles",
        "  scalar        0.00 us (0%), 0 cycles",
        "  gpsimd        0.00 us (0%), 0 cycles",
        "  dma           0.80 us (37%) on the busiest of its engines",
        "  dma queue     0.30 us (14%), 1 transfer",
        "  HBM traffic   262,144 bytes",
        "  SBUF peak     2,048 of 212,984 bytes a partition",
        "  PSUM peak     1 of 8 banks",
        "  instructions  2, unrolled",
    ]


def through_hbm(second_half):
    """Scalar work, a store of the first half of a tensor, a load of one of its halves, and vector work."""
    body = f"""y = nl.ndarray((128, 1024), nl.float32, nl.shared_hbm)
# Stage 1: exponentials
for turn in range(100):
    nisa.activation(f, nl.exp, f)
nisa.dma_copy(y[:, :512], f)
# Stage 2: sums, under a comment
# of two lines
nisa.dma_copy(f, y[:, {"512:" if second_half else ":512"}])
for turn in range(100):
    nisa.tensor_scalar(f, f, nl.add, 1.0)"""
    return estimated(body)


def test_a_read_of_what_was_written_starts_a_phase():
    scalar, vector = 51200 / 1.2e9, 51200 / 0.96e9
    dependent, independent = through_hbm(second_half=False), through_hbm(second_half=True)
    assert (dependent.phases, dependent.seconds) == (2, pytest.approx(scalar + vector + 1.3e-6))
    assert (independent.phases, independent.seconds) == (1, pytest.approx(vector + 1.3e-6))


def test_each_stage_has_a_row():
    result = through_hbm(second_half=False)
    assert [(stage.title, stage.bottleneck, stage.hbm_bytes) for stage in result.stages] == [
        ("Stage 1: exponentials", "scalar", 262144),
        ("Stage 2: sums, under a comment of two lines", "vector", 262144),
    ]
    assert str(result).splitlines()[-3:-1] == [
        "     us  tensor  vector  scalar  gpsimd   dma  dma queue  HBM bytes  bound by",
        "  42.67    0.00    0.00   42.67    0.00  0.80       0.30    262,144    scalar  "
        "Stage 1: exponentials",
    ]


def test_a_barrier_waits_for_the_slower_core():
    body = """y = nl.ndarray((1,), nl.float32, nl.shared_hbm)
for turn in range(2):
    if nl.program_id(0) == turn:
        nisa.activation(f, nl.exp, f)
    nisa.core_barrier(y, (0, 1))"""
    assert estimated(body, cores=2).seconds == pytest.approx(2 * 512 / 1.2e9 + 1.3e-6)
