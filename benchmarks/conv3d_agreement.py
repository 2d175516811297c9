"""How closely `sure_ir.ops.conv3d` agrees with torch: `python benchmarks/conv3d_agreement.py`.

Prints the largest error in any result, as a share of that tensor's largest magnitude, by group of layers
and element type. torch computes in f64 from the same rounded inputs, so that the error shown is ours alone.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support import conv3d as cases
from sure_ir.ops import ActFnType, BatchNormMode, ResidualAddLoc, conv3d

ACTIVATIONS = {
    None: lambda z: z,
    ActFnType.SiLU: functional.silu,
    ActFnType.GELU: functional.gelu,
    ActFnType.GELU_Tanh_Approx: lambda z: functional.gelu(z, approximate="tanh"),
    ActFnType.Swish: lambda z: z * torch.sigmoid(1.702 * z),
    ActFnType.ReLU: functional.relu,
}


def torch_conv3d(arguments):
    given = {
        k: torch.tensor(v.astype(np.float64)) if isinstance(v, np.ndarray) else v
        for k, v in arguments.items()
    }
    norm, residual = given.get("batch_norm_mode", BatchNormMode.NONE), given.get("residual_add_loc")
    padded = functional.pad(given["x_in"], np.reshape(given["padding"], (3, 2))[::-1].ravel().tolist())
    weight = given["filters"].permute(4, 3, 0, 1, 2)
    z = functional.conv3d(padded, weight, given.get("bias"), given["stride"], 0, given["dilation"])
    further = []
    if norm is not BatchNormMode.NONE:
        z, further = torch_batch_norm(z, given, norm is BatchNormMode.TRAINING)
    z = z + given["residuals_in"] if residual is ResidualAddLoc.PRE_ACT else z
    z = ACTIVATIONS[given.get("activation_fn")](z)
    z = z + given["residuals_in"] if residual is ResidualAddLoc.POST_ACT else z
    return [tensor.numpy() for tensor in (z, *further)]


def torch_batch_norm(z, given, training):
    gamma, beta, *running = (given[k][:, 0] for k in ("gamma", "beta", "running_means", "running_variances"))
    statistics = torch.var_mean(z, (0, 2, 3, 4), correction=0)[::-1]
    # torch refuses to train on one value. Two of it have the same mean, and the same variance of 0.
    batch = torch.cat([z, z]) if z[:, 0].numel() == 1 else z
    momentum, eps = given.get("momentum", 0.1), given.get("batch_norm_eps", 1e-5)
    normal = functional.batch_norm(batch, *running, gamma, beta, training, momentum, eps)[: len(z)]
    further = [*([z] if given.get("output_pre_norm") else []), *statistics, *(r[:, None] for r in running)]
    return normal, further if training else []


def layers(group, element, count):
    """The arguments of each layer in a group."""
    if group == "aws":
        return (case.arguments(element) for case in cases.AWS_CASES.values())
    if group == "modes":
        padded = cases.AWS_CASES["padded"]
        return (padded.arguments(element, batch_norm_mode=n, residual_add_loc=r) for n, r in cases.MODES)
    if group == "edges":
        return (case.arguments(element) for case in cases.EDGE_CASES.values())
    if group == "random":
        return (cases.random_case(seed).arguments(element, seed) for seed in range(count))
    return (cases.large_mean_arguments(shape, element) for shape in cases.TWO_MILLION)


def main():
    groups, elements = ["aws", "modes", "edges", "random", "variance"], list(cases.TOLERANCE)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--dtypes", nargs="+", choices=elements, default=elements)
    parser.add_argument("--random", type=int, default=40, metavar="COUNT", help="how many random layers")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--fast-math", action="store_true")
    options = parser.parse_args()
    agrees = True
    for group in options.groups:
        for element in options.dtypes:
            errors = [
                cases.largest_error(
                    conv3d(**arguments, backend=options.backend, fast_math=options.fast_math),
                    torch_conv3d(arguments),
                )
                for arguments in layers(group, element, options.random)
            ]
            tolerance = cases.TOLERANCE[element]
            over = [n for n, error in enumerate(errors) if not error <= tolerance]
            verdict = f"{f'layers {over} are over' if over else 'within'} {tolerance:.0e}"
            print(f"{group:9}{element:5}{len(errors):3} layers  {np.max(errors):.1e}  {verdict}", flush=True)
            agrees &= not over
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
