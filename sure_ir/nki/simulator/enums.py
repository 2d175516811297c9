"""The enumerations of the NKI API. Their names and values are the API's own."""

from __future__ import annotations

from enum import Enum
from functools import total_ordering

from sure_ir.diagnostics import SureError


class MemoryRegion(Enum):
    sbuf = "sbuf"
    psum = "psum"
    private_hbm = "private_hbm"
    shared_hbm = "shared_hbm"


SBUF = MemoryRegion.sbuf
PSUM = MemoryRegion.psum
PRIVATE_HBM = MemoryRegion.private_hbm
SHARED_HBM = MemoryRegion.shared_hbm


def region_name(region: MemoryRegion) -> str:
    return (
        region.name.replace("hbm", "HBM").replace("_", " ") if "hbm" in region.name else region.name.upper()
    )


class engine(Enum):
    unknown = 0
    tensor = 1
    scalar = 2
    gpsimd = 3
    dma = 4
    vector = 5
    sync = 6


class reduce_cmd(Enum):
    idle = 0
    reset = 1
    reduce = 2
    reset_reduce = 3
    load_reduce = 4


class dge_mode(Enum):
    unknown = 0
    swdge = 1
    hwdge = 2
    none = 3


class oob_mode(Enum):
    error = 0
    skip = 1


class matmul_perf_mode(Enum):
    none = "none"
    double_row = "double_row"


class dma_engine(Enum):
    dma = 1
    gpsimd_dma = 2


@total_ordering
class nc_version(Enum):
    gen2 = 2
    gen3 = 3
    gen4 = 4

    def __lt__(self, other: nc_version) -> bool:
        return self.value < other.value


# Instructions have parameters with the names of these enumerations, which hide them.
Engine = engine
ReduceCommand = reduce_cmd
DgeMode = dge_mode
OobMode = oob_mode
PerfMode = matmul_perf_mode
DmaEngine = dma_engine

ANY_ENGINE = engine.unknown
TENSOR = engine.tensor
VECTOR = engine.vector
SCALAR = engine.scalar
GPSIMD = engine.gpsimd


def check_member(value: object, role: str, allowed: tuple[Enum, ...]) -> None:
    if value not in allowed:
        shown = value if isinstance(value, Enum) else repr(value)
        raise SureError(f"{role} cannot be {shown}", hint="use " + " or ".join(f"nisa.{m}" for m in allowed))
