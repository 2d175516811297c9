"""A conv3d layer as systems of equations, by way of the text of a `.sure` file.

Every tap is uniform. Strides, dilations and padding appear only in the subscripts of the face where the input
enters, so the text is as long for 64 taps as for one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from sure_ir.diagnostics import Source
from sure_ir.dialects.model import Function
from sure_ir.ops.layer import ActFnType, BatchNormMode, Layer, ResidualAddLoc

_POSITIONS = {"b": "B", "f": "F", "d": "OD", "h": "OH", "w": "OW"}
_WINDOW = {"p": "KD", "q": "KH", "r": "KW", "c": "C"}
_GROUPED_POSITIONS = {"b": "B", "g": "G", "f": "FG", "d": "OD", "h": "OH", "w": "OW"}
_Y_EXTENTS = "[B][F][OD][OH][OW]"
_ACTIVATIONS = {
    ActFnType.SiLU: "{z} * sigmoid({z})",
    ActFnType.GELU: f"0.5 * {{z}} * (1 + erf({math.sqrt(0.5)} * {{z}}))",
    ActFnType.GELU_Tanh_Approx: (
        f"0.5 * {{z}} * (1 + tanh({math.sqrt(2 / math.pi)} * ({{z}} + 0.044715 * {{z}} * {{z}} * {{z}})))"
    ),
    ActFnType.Swish: "{z} * sigmoid(1.702 * {z})",
    ActFnType.ReLU: "max({z}, 0)",
}


@dataclass
class _System:
    """The text of one system over a box. Its equations and faces stand at `corner`."""

    name: str
    extents: Mapping[str, str]
    corner: dict[str, str] = field(default_factory=dict)
    """The indices that have been summed over, each with its last value."""
    _equations: list[str] = field(default_factory=list)
    _faces: list[str] = field(default_factory=list)

    @property
    def channel(self) -> str:
        """Of the output."""
        return "FG*g+f" if "g" in self.extents else "f"

    @property
    def element(self) -> str:
        return f"[b][{self.channel}][d][h][w]"

    def tap(self, variable: str, behind: str | None = None) -> str:
        return f"{variable}({','.join(f'{i}-1' if i == behind else i for i in self.extents)})"

    def _points(self, pinned: Mapping[str, str]) -> str:
        bounds = (f"{i} = {pinned[i]}" if i in pinned else f"0 <= {i} < {n}" for i, n in self.extents.items())
        return f"(({','.join(self.extents)}) | {', '.join(bounds)})"

    def define(self, variable: str, value: str) -> str:
        restriction = ", ".join(f"{index} = {last}" for index, last in self.corner.items())
        left = f"{self.tap(variable)[:-1]} | {restriction})" if restriction else self.tap(variable)
        self._equations.append(f"    {left} = {value};")
        return self.tap(variable)

    def _start(self, variable: str, along: str, value: str, header: str = "") -> None:
        self._faces.append(
            f"input {header}{self._points({along: '-1'})}\n    : {self.tap(variable)} = {value};"
        )

    def flow(self, variable: str, along: str, value: str, header: str) -> str:
        """A value that enters on one side and is handed from point to point."""
        self._start(variable, along, value, header + " ")
        return self.define(variable, self.tap(variable, behind=along))

    def sums(self, terms: Mapping[str, str], axes: Iterable[str]) -> list[str]:
        """One chain for each term and axis, the last axis innermost. The corner moves to where they end."""
        totals = dict(terms)
        for axis in reversed(list(axes)):
            for name, term in totals.items():
                chain = f"{name}_{axis}"
                self._start(chain, axis, "0")
                totals[name] = self.define(chain, f"{self.tap(chain, behind=axis)} + {term}")
            self.corner = {axis: f"{self.extents[axis]}-1", **self.corner}
        return list(totals.values())

    def read(self, variable: str, value: str, header: str = "") -> str:
        start = f"input {header + ' ' if header else ''}region {self._points(self.corner)}"
        self._faces.append(f"{start}\n    : {self.tap(variable)} = {value};")
        return self.tap(variable)

    def write(self, header: str, element: str, value: str) -> None:
        self._faces.append(f"output {header} region {self._points(self.corner)}\n    : {element} = {value};")

    def __str__(self) -> str:
        return "\n".join([f"system {self.name} {self._points({})} {{", *self._equations, "}", *self._faces])


def conv3d_function(layer: Layer) -> Function:
    """Its chains fix no order, so that a back end keeps a long one accurate."""
    from sure_ir.lang.elaborate import elaborate

    function = elaborate(Source("<conv3d>", _text(layer)), "conv3d")
    return replace(function, systems=tuple(replace(system, ordered=False) for system in function.systems))


def _text(layer: Layer) -> str:
    convolve = _System("convolve", (_GROUPED_POSITIONS if layer.groups > 1 else _POSITIONS) | _WINDOW)
    value = _convolution(convolve, layer)
    if layer.batch_norm is BatchNormMode.TRAINING:
        # Kept in f32 whatever the layer's type: 16 bits would lose the spread of a channel with a large mean.
        convolve.write(f"internal f32 raw{_Y_EXTENTS}", f"raw{convolve.element}", value)
        systems = [convolve, *_statistics(layer), _normalise_by_batch(layer)]
    else:
        if layer.batch_norm is BatchNormMode.EVAL:
            gain, shift, mean, variance = _norm_inputs(convolve)
            value = _normalised(convolve, value, gain, shift, mean, variance)
        _finish(convolve, value, layer)
        systems = [convolve]
    return "\n\n".join([_parameters(layer), *map(str, systems)]) + "\n"


def _parameters(layer: Layer) -> str:
    def assign(names: str, values: Iterable[float]) -> str:
        return " ".join(f"{name} = {value};" for name, value in zip(names.split(), values, strict=True))

    lines = [
        f"type {layer.element};",
        assign("B C D H W", (layer.x_shape[0], layer.filters_shape[3], *layer.x_shape[2:])),
        assign("KD KH KW F", (*layer.filters_shape[:3], layer.filters_shape[4])),
        assign("SD SH SW DD DH DW", layer.stride + layer.dilation),
        assign("PD0 PD1 PH0 PH1 PW0 PW1", layer.padding),
        *(f"O{a} = ({a} + P{a}0 + P{a}1 - D{a}*(K{a}-1) - 1) div S{a} + 1;" for a in "DHW"),
    ]
    if layer.groups > 1:
        lines.append(f"G = {layer.groups}; FG = F div G;")
    if layer.batch_norm is not BatchNormMode.NONE:
        lines.append(f"EPS = {layer.eps};")
    if layer.batch_norm is BatchNormMode.TRAINING:
        lines.append(
            f"MOMENTUM = {layer.momentum}; COUNT = 1.0*B*OD*OH*OW; UNBIAS = COUNT / max(COUNT-1, 1);"
        )
    return "\n".join(lines)


def _convolution(system: _System, layer: Layer) -> str:
    """The input travels across the output channels of its group, and the weights along a row of outputs."""
    window = "[SD*d+DD*p-PD0][SH*h+DH*q-PH0][SW*w+DW*r-PW0]"
    channel, channels = ("C*g+c", "G*C") if layer.groups > 1 else ("c", "C")
    x = system.flow("x", "f", f"x_in[b][{channel}]{window}", f"x_in[B][{channels}][D][H][W] fill 0")
    weight = system.flow("weight", "w", f"filters[p][q][r][c][{system.channel}]", "filters[KD][KH][KW][C][F]")
    (total,) = system.sums({"sum": f"{x} * {weight}"}, _WINDOW)
    if not layer.has_bias:
        return total
    offset = system.read("offset", f"bias[{system.channel}]", "bias[F]")
    return system.define("biased", f"{total} + {offset}")


def _norm_inputs(system: _System) -> list[str]:
    tensors = {
        "gain": "gamma",
        "shift": "beta",
        "old_mean": "running_means",
        "old_variance": "running_variances",
    }
    return [
        system.read(variable, f"{name}[{system.channel}][0]", f"f32 {name}[F][1]")
        for variable, name in tensors.items()
    ]


def _normalised(system: _System, value: str, gain: str, shift: str, mean: str, variance: str) -> str:
    # The mean is taken off before scaling. Folded into the shift it would cancel against a rounded product.
    return system.define("normal", f"({value} - {mean}) * ({gain} * rsqrt({variance} + EPS)) + {shift}")


def _finish(system: _System, value: str, layer: Layer) -> None:
    def with_residual(value: str) -> str:
        residual = system.read("residual", f"residuals_in{system.element}", f"residuals_in{_Y_EXTENTS}")
        return system.define("joined", f"{value} + {residual}")

    if layer.residual is ResidualAddLoc.PRE_ACT:
        value = with_residual(value)
    if layer.activation is not None:
        value = system.define("active", _ACTIVATIONS[layer.activation].format(z=value))
    if layer.residual is ResidualAddLoc.POST_ACT:
        value = with_residual(value)
    system.write(f"y{_Y_EXTENTS}", f"y{system.element}", value)


def _statistics(layer: Layer) -> list[_System]:
    """Two passes. The second sums the deviations from the first one's mean, which corrects its rounding."""
    extents, element, axes = {"f": "F"} | _POSITIONS, "raw[b][f][d][h][w]", "bdhw"
    first, second = _System("estimate_mean", extents), _System("measure_spread", extents)
    (total,) = first.sums({"sum": first.read("value", element)}, axes)
    first.write("internal f32 rough_mean[F]", "rough_mean[f]", f"{total} / COUNT")

    deviation = f"({second.read('value', element)} - {second.read('centre', 'rough_mean[f]')})"
    drift, squares = second.sums({"drift": deviation, "squares": f"{deviation} * {deviation}"}, axes)
    second.write("internal f32 mean_error[F]", "mean_error[f]", f"{drift} / COUNT")
    second.write("internal f32 mean_square[F]", "mean_square[f]", f"{squares} / COUNT")

    combine = _System("combine", {"f": "F"})
    rough, error = combine.read("rough", "rough_mean[f]"), combine.read("error", "mean_error[f]")
    square = combine.read("square", "mean_square[f]")
    for name, value in (
        ("mean", f"{rough} + {error}"),
        ("variance", f"max({square} - {error} * {error}, 0)"),
    ):
        combine.write(f"internal f32 batch_{name}[F]", f"batch_{name}[f]", combine.define(name, value))
    return [first, second, combine]


def _normalise_by_batch(layer: Layer) -> _System:
    system = _System("normalise", _POSITIONS)
    value = system.read("value", f"raw{system.element}")
    mean, variance = system.read("mean", "batch_mean[f]"), system.read("variance", "batch_variance[f]")
    gain, shift, old_mean, old_variance = _norm_inputs(system)
    _finish(system, _normalised(system, value, gain, shift, mean, variance), layer)
    if layer.output_pre_norm:
        system.write(f"pre_norm{_Y_EXTENTS}", f"pre_norm{system.element}", value)
    system.corner = dict.fromkeys("bdhw", "0")
    system.write("f32 means[F]", "means[f]", mean)
    system.write("f32 variances[F]", "variances[f]", variance)
    for name, old, new in (("means", old_mean, mean), ("variances", old_variance, f"UNBIAS * {variance}")):
        updated = f"updated_running_{name}"
        system.write(f"f32 {updated}[F][1]", f"{updated}[f][0]", f"(1 - MOMENTUM) * {old} + MOMENTUM * {new}")
    return system
