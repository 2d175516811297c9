"""The stand-ins for `nki`, `nki.language` and `nki.isa`. They exist only for one kernel's imports."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from sure_ir.diagnostics import SureError, suggest
from sure_ir.machines.trainium import TrainiumTarget
from sure_ir.nki.simulator import conveniences, enums, memory
from sure_ir.nki.simulator.allocation import ndarray
from sure_ir.nki.simulator.conveniences import BinaryFunction, UnaryFunction
from sure_ir.nki.simulator.core import running
from sure_ir.nki.simulator.dtypes import DTYPES, DType
from sure_ir.nki.simulator.enums import PRIVATE_HBM, PSUM, SBUF, SHARED_HBM, MemoryRegion
from sure_ir.nki.simulator.isa import (
    activation,
    dma,
    elementwise,
    matmul,
    movement,
    reductions,
    registers,
    search,
    selection,
    two_cores,
)
from sure_ir.nki.simulator.operands import direct
from sure_ir.nki.simulator.operators import ACTIVATIONS, ARITHMETIC, BITWISE, Operator
from sure_ir.nki.simulator.scalars import NkiInstruction, NKIObject, Register
from sure_ir.nki.simulator.tensor import Tensor

_INSTRUCTIONS = {
    activation: "activation activation_reduce activate2",
    dma: "dma_copy dma_transpose dma_compute",
    elementwise: "tensor_tensor tensor_scalar scalar_tensor_tensor tensor_scalar_reduce exponential "
    "reciprocal",
    matmul: "nc_matmul nc_transpose",
    movement: "tensor_copy memset iota nc_stream_shuffle nc_n_gather",
    reductions: "tensor_reduce tensor_partition_reduce tensor_tensor_scan tensor_scalar_cumulative "
    "bn_stats bn_aggr",
    registers: "register_alloc register_move register_load register_store",
    search: "max8 nc_find_index8 nc_match_replace8",
    selection: "affine_select tensor_copy_predicated select_reduce range_select",
    two_cores: "sendrecv core_barrier",
}
_ENUMS = {enums: "engine reduce_cmd dge_mode oob_mode matmul_perf_mode nc_version dma_engine"}
_FUNCTIONS = {
    conveniences: "empty_like full zeros ones zeros_like load load_transpose2d store shared_constant "
    "shared_identity_matrix expand_dims broadcast_to transpose matmul gather_flattened where mean var "
    "softmax rms_norm",
    registers: "dynamic_range fori_loop while_loop",
}
NOT_SIMULATED = {
    "nki": "simulate collectives",
    "nki.language": "dropout rand random_seed",
    "nki.isa": "nc_matmul_mx quantize_mx local_gather rng dropout set_rng_seed rand_set_state rand_get_state "
    "rand2 sequence_bounds nonzero_with_count topk get_nc_sub_version",
}
_REPLACEMENTS = {
    "arange": "slices or .ap",
    "mgrid": "slices or .ap",
    "par_dim": "a plain size, since axis 0 is always the partition axis",
    "simulate_kernel": "nki.simulate",
}


@dataclass(frozen=True)
class Kernel:
    """What `@nki.jit` makes of a function."""

    function: Callable[..., object]

    def __call__(self, *arguments: object, **keywords: object) -> object:
        """Called from another kernel, it is inlined like any function."""
        return self.function(*arguments, **keywords)


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        module = self.__name__
        if name.startswith("__"):
            raise AttributeError(name)
        if name in NOT_SIMULATED.get(module, "").split():
            raise SureError(f"{module}.{name} is not simulated")
        if name in _REPLACEMENTS:
            raise SureError(f"{module}.{name} is gone from NKI", hint=f"use {_REPLACEMENTS[name]}")
        raise SureError(f"{module} has no '{name}'", hint=suggest(name, vars(self)))


def stand_ins(target: TrainiumTarget) -> dict[str, ModuleType]:
    members: dict[str, dict[str, object]] = {
        "nki.language": _language(target),
        "nki.isa": _isa(target),
        "nki.isa.constants": _exported(_ENUMS),
        "nki.typing": {"tensor": Tensor},
        "nki": {"jit": jit},
    }
    modules: dict[str, ModuleType] = {name: _StandIn(name) for name in members}
    for name, module in modules.items():
        vars(module).update(members[name])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules


def private_builtins(target: TrainiumTarget) -> dict[str, object]:
    """Python's builtins, with an `import` that finds the stand-ins and leaves `sys.modules` alone."""
    modules = stand_ins(target)

    def import_for_kernel(
        name: str, scope: Any = None, local: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        package = name.partition(".")[0]
        if level:
            raise SureError("the kernel is one text, with no package around it", hint="paste the helpers in")
        if package == "neuronxcc":
            raise SureError("neuronxcc.nki is the old API", hint="import nki, nki.language and nki.isa")
        if package != "nki":
            return builtins.__import__(name, scope, local, fromlist)
        if name not in modules:
            raise SureError(f"{name} is not simulated", hint="there are nki, nki.language and nki.isa")
        return modules[name if fromlist else package]

    return {**vars(builtins), "__import__": import_for_kernel}


def jit(fn: Callable[..., object] | None = None, **kwargs: object) -> object:
    if "platform_target" in kwargs:
        raise SureError("nki.jit takes no platform_target", hint="the launch chooses the chip")
    return Kernel if fn is None else Kernel(fn)


def _exported(table: Mapping[ModuleType, str]) -> dict[str, object]:
    return {name: getattr(home, name) for home, names in table.items() for name in names.split()}


def _isa(target: TrainiumTarget) -> dict[str, object]:
    return {
        **_exported(_INSTRUCTIONS | _ENUMS),
        **{f"{n}_engine": enums.engine[n] for n in ("tensor", "vector", "scalar", "gpsimd", "unknown")},
        "get_nc_version": lambda: enums.nc_version(target.generation),
        "NkiInstruction": NkiInstruction,
        "NkiValidationError": SureError,
        "VirtualRegister": Register,
    }


def _language(target: TrainiumTarget) -> dict[str, object]:
    binary = (*ARITHMETIC, *BITWISE, *conveniences.EXPANDED_BINARY, "divide")
    return {
        **_exported(_FUNCTIONS),
        **DTYPES,
        **MemoryRegion.__members__,
        **{name: BinaryFunction(name) for name in binary},
        **{name: UnaryFunction(name) for name in (*ACTIVATIONS, *conveniences.EXPANDED_UNARY, "invert")},
        **{name: Operator(name) for name in ("average", "prelu", "bypass")},
        **conveniences.REDUCTIONS,
        **dict.fromkeys(("affine_range", "sequential_range", "static_range"), _range),
        **{f.__name__: f for f in (ndarray, ds, program_id, num_programs, program_ndim, device_print)},
        **{kind.__name__: kind for kind in (DType, MemoryRegion, NKIObject)},
        "NkiTensor": Tensor,
        "all": conveniences.all_of,
        "hbm": PRIVATE_HBM,
        "is_hbm": lambda buffer: buffer in (PRIVATE_HBM, SHARED_HBM),
        "is_on_chip": lambda buffer: buffer in (SBUF, PSUM),
        "is_psum": lambda buffer: buffer is PSUM,
        "is_sbuf": lambda buffer: buffer is SBUF,
        "no_reorder": lambda: nullcontext(),
        "tile_size": _tile_size(target),
    }


def _tile_size(target: TrainiumTarget) -> SimpleNamespace:
    return SimpleNamespace(
        pmax=target.partitions,
        gemm_stationary_fmax=target.stationary_max,
        gemm_moving_fmax=target.moving_max,
        psum_fmax=target.psum_bank_bytes // 4,
        psum_bank_fmax=target.psum_bank_bytes // 4,
        psum_bank_fmax_bytes=target.psum_bank_bytes,
        psum_num_banks=target.psum_banks,
        psum_min_align=target.alignment_bytes,
        bn_stats_fmax=target.bn_stats_max,
        sbuf_size_bytes=target.partitions * target.sbuf_total_bytes,
        sbuf_fmax=target.sbuf_usable_bytes // 4,
        sbuf_fmax_bytes=target.sbuf_usable_bytes,
        total_available_sbuf_size=target.sbuf_usable_bytes,
        sbuf_min_align=target.alignment_bytes,
    )


def _range(start: int, stop: int | None = None, step: int = 1) -> range:
    return range(0, start, step) if stop is None else range(start, stop, step)


def ds(start: int, size: int) -> slice:
    if start < 0 or size < 1:
        raise SureError(
            f"a slice of {size} elements from {start} is {'empty' if size < 1 else 'out of range'}"
        )
    return slice(start, start + size)


def program_id(axis: int = 0) -> int:
    _check_grid_axis(axis)
    return running.get().rank


def num_programs(axes: int | None = 0) -> int:
    _check_grid_axis(axes or 0)
    return running.get().device.core_count


def program_ndim() -> int:
    return running.get().device.core_count - 1


def _check_grid_axis(axis: int) -> None:
    if axis != 0:
        raise SureError(f"the launch grid has only axis 0, not {axis!r}")


def device_print(print_prefix: str, tensor: Tensor) -> None:
    core = running.get()
    if core.computes:
        print(print_prefix, memory.read_bits(core, direct(core, tensor)).data.reshape(tensor.shape))
