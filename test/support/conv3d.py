"""conv3d layers to try, their arguments, and the operator in plain NumPy, in f64."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy.special import erf, expit

from support import DTYPES
from sure_ir.ops import ActFnType, BatchNormMode, ResidualAddLoc

TOLERANCE = {"f32": 1e-5, "bf16": 1e-2, "f16": 2e-3}
"""As a share of the tensor's largest magnitude."""
ACTIVATIONS = {
    None: lambda z: z,
    ActFnType.SiLU: lambda z: z * expit(z),
    ActFnType.GELU: lambda z: z * (1 + erf(z / np.sqrt(2))) / 2,
    ActFnType.GELU_Tanh_Approx: lambda z: z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2,
    ActFnType.Swish: lambda z: z * expit(1.702 * z),
    ActFnType.ReLU: lambda z: np.maximum(z, 0),
}
MODES = list(itertools.product(BatchNormMode, ResidualAddLoc))


@dataclass
class Case:
    batch: int
    channels: tuple
    extents: tuple
    taps: tuple = (3, 3, 3)
    stride: tuple = (1, 1, 1)
    padding: tuple = (0,) * 6
    dilation: tuple = (1, 1, 1)
    bias: bool = False
    options: dict = field(default_factory=dict)

    @property
    def y_shape(self):
        padded = np.add(self.extents, np.reshape(self.padding, (3, 2)).sum(axis=1))
        spans = np.multiply(self.dilation, np.subtract(self.taps, 1)) + 1
        return (self.batch, self.channels[1], *((padded - spans) // self.stride + 1).tolist())

    def arguments(self, element="f32", seed=0, **options):
        """Keyword arguments for conv3d, with standard normal data."""
        random = np.random.default_rng(seed)

        def normal(*shape, element=element):
            return random.standard_normal(shape, np.float32).astype(DTYPES[element])

        given = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        given |= self.options | options
        given["x_in"] = normal(self.batch, self.channels[0], *self.extents)
        given["filters"] = normal(*self.taps, *self.channels)
        if self.bias:
            given["bias"] = normal(self.channels[1])
        if given.get("batch_norm_mode", BatchNormMode.NONE) is not BatchNormMode.NONE:
            for name in ("gamma", "beta", "running_means", "running_variances"):
                given[name] = normal(self.channels[1], 1, element="f32")
            given["running_variances"] = abs(given["running_variances"])
        if given.get("residual_add_loc", ResidualAddLoc.NONE) is not ResidualAddLoc.NONE:
            given["residuals_in"] = normal(*self.y_shape)
        return given


_GELU = {"activation_fn": ActFnType.GELU}
_TRAINING = {"batch_norm_mode": BatchNormMode.TRAINING}
AWS_CASES = {
    "basic": Case(1, (16, 32), (4, 8, 8)),
    "padded": Case(2, (32, 64), (4, 8, 8), padding=(1,) * 6, bias=True, options=_GELU),
    "gapped_stacking": Case(1, (48, 96), (4, 16, 16), padding=(1,) * 6),
    "uneven_kernel": Case(
        1, (32, 64), (4, 8, 16), (3, 2, 5), padding=(1, 1, 2, 2, 2, 2), bias=True, options=_GELU
    ),
    "stride_3": Case(1, (64, 128), (4, 16, 16), stride=(3, 3, 3), padding=(1,) * 6),
    "one_sided_padding": Case(1, (32, 64), (4, 8, 8), padding=(0, 2) * 3),
    "stride_with_dilation": Case(1, (128, 128), (16, 32, 64), (3, 3, 3), (2, 2, 2), (2,) * 6, (2, 2, 2)),
    "one_output_column": Case(1, (32, 1024), (21, 7, 3)),
    "depth_edge": Case(1, (128, 128), (8, 42, 10)),
    "strided_2d": Case(1, (128, 256), (1, 56, 56), (1, 3, 3), (1, 2, 2), (0, 0, 1, 1, 1, 1)),
    "four_values": Case(1, (32, 64), (3, 4, 4), bias=True, options=_TRAINING | {"momentum": 0.3}),
    "channel_split": Case(
        2, (64, 256), (5, 5, 8), bias=True, options=_TRAINING | {"momentum": 0.5, "batch_norm_eps": 1e-3}
    ),
}
"""The shapes with which AWS tests its kernel, short of the whole layers of real networks."""
EDGE_CASES = {
    "one_of_everything": Case(1, (1, 1), (1, 1, 1), (1, 1, 1), bias=True),
    "padding_wider_than_kernel": Case(1, (2, 3), (2, 3, 2), (2, 1, 2), padding=(3, 4, 2, 0, 5, 3), bias=True),
    "stride_larger_than_kernel": Case(2, (3, 2), (7, 9, 11), (2, 1, 3), stride=(3, 4, 5)),
    "nothing_but_padding": Case(1, (2, 2), (1, 1, 1), (1, 1, 1), (2, 2, 2), (1,) * 6, bias=True),
    "taps_64": Case(1, (2, 3), (2, 65, 66), (1, 64, 64), padding=(0, 0, 0, 0, 1, 0)),
    "stride_64": Case(1, (2, 3), (66, 70, 130), (2, 2, 2), (64, 64, 64), (1,) * 6),
    "dilation_64": Case(1, (2, 3), (65, 66, 100), (2, 2, 3), (1, 1, 1), (0, 1, 0, 0, 15, 16), (64, 64, 64)),
}
TWO_MILLION = [(8, 16, 128, 128), (1, 1, 1, 2_000_003), (1021, 1, 2053, 1)]


def random_case(seed):
    """Small, with extents of 1, wide padding and long strides all likely."""
    random = np.random.default_rng(seed)

    def draw(count, *choices):
        return tuple(random.choice(choices, count).tolist())

    def pick(choices):
        return choices[random.integers(len(choices))]

    norm, residual = pick(MODES)
    options = {
        "activation_fn": pick(list(ACTIVATIONS)),
        "batch_norm_mode": norm,
        "residual_add_loc": residual,
        "output_pre_norm": norm is not BatchNormMode.EVAL and pick([False, True]),
    }
    while True:
        shapes = draw(2, 1, 2, 3, 5, 17), draw(3, 1, 1, 2, 5, 9, 19), draw(3, 1, 2, 3, 4)
        steps = draw(3, 1, 1, 2, 5), draw(6, 0, 0, 1, 2, 5), draw(3, 1, 1, 2, 3)
        case = Case(pick([1, 2, 3]), *shapes, *steps, pick([False, True]), options)
        if min(case.y_shape) > 0:
            return case


def _correlate(x, filters, stride, padding, dilation):
    padded = np.pad(x, [(0, 0), (0, 0), *np.reshape(padding, (3, 2))])
    spans = [step * (taps - 1) + 1 for taps, step in zip(filters.shape, dilation, strict=False)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(2, 3, 4))
    windows = windows[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    total = sum(
        np.tensordot(windows[(..., *tap)], filters[tap], (1, 0)) for tap in np.ndindex(filters.shape[:3])
    )
    return np.moveaxis(total, -1, 1)


def numpy_conv3d(**arguments):
    """All of conv3d's results, as a tuple."""
    given = {name: a.astype(np.float64) if isinstance(a, np.ndarray) else a for name, a in arguments.items()}
    norm, residual = given.get("batch_norm_mode"), given.get("residual_add_loc")

    def per_channel(values):
        return np.reshape(values, (-1, 1, 1, 1))

    z = _correlate(*(given[name] for name in ("x_in", "filters", "stride", "padding", "dilation")))
    z = z + per_channel(given.get("bias", 0))
    mean, variance, further = given.get("running_means"), given.get("running_variances"), []
    if norm is BatchNormMode.TRAINING:
        momentum, count = given.get("momentum", 0.1), z[:, 0].size
        mean, variance = z.mean(axis=(0, 2, 3, 4)), z.var(axis=(0, 2, 3, 4))
        unbiased = variance * count / max(count - 1, 1)
        further = [z] if given.get("output_pre_norm") else []
        further += [mean, variance]
        for name, new in (("running_means", mean), ("running_variances", unbiased)):
            further.append((1 - momentum) * given[name] + momentum * new[:, None])
    if norm in (BatchNormMode.EVAL, BatchNormMode.TRAINING):
        z = (z - per_channel(mean)) / np.sqrt(per_channel(variance) + given.get("batch_norm_eps", 1e-5))
        z = z * per_channel(given["gamma"]) + per_channel(given["beta"])
    z = z + given["residuals_in"] if residual is ResidualAddLoc.PRE_ACT else z
    z = ACTIVATIONS[given.get("activation_fn")](z)
    return (z + given["residuals_in"] if residual is ResidualAddLoc.POST_ACT else z, *further)


def largest_error(results, wanted):
    """The worst difference in any of conv3d's results, as a share of that tensor's largest magnitude."""
    errors = []
    for got, want in zip(results if isinstance(results, tuple) else (results,), wanted, strict=True):
        assert got.shape == want.shape
        errors.append(abs(got.astype(np.float64) - want).max() / (abs(want).max() or 1))
    return np.max(errors)


def large_mean_arguments(shape, element="f32"):
    """TRAINING on one channel of values with mean 10 and spread 1. `shape` is B, D, H, W."""
    arguments = Case(shape[0], (1, 1), shape[1:], (1, 1, 1)).arguments(element, **_TRAINING)
    return arguments | {
        "filters": np.ones((1,) * 5, DTYPES[element]),
        "bias": np.full(1, 10, DTYPES[element]),
    }
