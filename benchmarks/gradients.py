"""A gated scan and its gradient, beside the forward pass alone and the same layer as a loop in torch."""

from collections.abc import Callable

import torch

import sure_ir
import sure_ir.torch
from benchmarks.harness import Peer, best_times

_TEXT = """type f32; D = 8; T = 32;
input X[D][T], G[D][T]; local F[D][T]; output H[D][T] fill 0;
F[d][t] = sigmoid(G[d][t]);
H[d][t] = F[d][t] * H[d][t-1] + (1 - F[d][t]) * tanh(X[d][t]);"""
_SHAPES = ((256, 1024), (1024, 2048))

Layer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def loop_in_torch(x: torch.Tensor, g: torch.Tensor) -> torch.Tensor:
    """Only the recurrence is in the loop, and each step reads whole rows."""
    gates = torch.sigmoid(g)
    news = (1 - gates) * torch.tanh(x)
    state, states = torch.zeros(len(x)), []
    for gate, new in zip(gates.T.contiguous(), news.T.contiguous(), strict=True):
        states.append(state := torch.addcmul(new, gate, state))
    return torch.stack(states, 1)


def row(rows: int, steps: int) -> str:
    program = sure_ir.parse(_TEXT, {"D": rows, "T": steps})
    ours = sure_ir.torch.function(program, fast_math=True, threads=1)
    x, g, weights = (torch.randn(rows, steps, requires_grad=wanted) for wanted in (True, True, False))

    def both(layer: Layer) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(layer(x, g), (x, g), weights)

    torch.testing.assert_close(both(ours), both(loop_in_torch), rtol=1e-4, atol=1e-4)
    runs = {"forward": lambda: ours(x, g), "both": lambda: both(ours), "loop": lambda: both(loop_in_torch)}
    forward, together, peer = 1e3 * best_times([Peer(*each) for each in runs.items()], rounds=8)
    cells = (forward, together, together / forward, peer, peer / together)
    return f"| {rows} x {steps} | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |"


def main() -> None:
    torch.set_num_threads(1)
    print("| Rows x steps | Forward, ms | With backward, ms | Over forward | Loop in torch, ms | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for shape in _SHAPES:
        print(row(*shape))


if __name__ == "__main__":
    main()
