"""Published models beside eager torch, through `torch.compile` and through `export`.

The weights come from the Hugging Face hub. Each compilation starts with an empty cache.
"""

import argparse
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from logging.handlers import BufferingHandler
from time import perf_counter

import torch
import transformers

import sure_ir.torch
from benchmarks.harness import Peer, best_times

_TOLERANCE = 1e-4
_TOKENS = 128
Run = Callable[[], torch.Tensor]


def resnet() -> tuple[torch.nn.Module, torch.Tensor]:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model, torch.randn(1, 3, 224, 224)


def gpt() -> tuple[torch.nn.Module, torch.Tensor]:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    return model, torch.randint(model.config.vocab_size, (1, _TOKENS))


def through_compile(model: torch.nn.Module, x: torch.Tensor) -> Run:
    torch.compiler.reset()
    compiled = torch.compile(model, backend="sure", fullgraph=True)
    return lambda: compiled(x).logits


def through_export(model: torch.nn.Module, x: torch.Tensor) -> Run:
    kernel = sure_ir.torch.export(model, x).compile(fast_math=True, threads=torch.get_num_threads())
    return lambda: torch.from_numpy(kernel(x.numpy())["logits"])


MODELS = {"resnet-50": resnet, "distilgpt2": gpt}
ROUTES = {"torch.compile": through_compile, "export": through_export}


def rows(name: str, route: str, thread_counts: list[int], rounds: int) -> Iterator[str]:
    torch.manual_seed(0)
    model, x = MODELS[name]()
    wanted, compiling = model.eval()(x).logits, None
    logging.getLogger("sure_ir.torch").addHandler(fallbacks := BufferingHandler(100))
    for threads in thread_counts:
        torch.set_num_threads(threads)
        start = perf_counter()
        run = ROUTES[route](model, x)
        error = float((run() - wanted).abs().max() / wanted.abs().max())
        compiling = compiling or perf_counter() - start
        if fallbacks.buffer:
            raise SystemExit(f"{name}: {fallbacks.buffer[0].getMessage()}")
        if not error <= _TOLERANCE:
            raise SystemExit(f"{name}: our result differs from torch's by {error:.1e}")
        contenders = [Peer("ours", run), Peer("eager", lambda: model(x))]
        ours, eager = best_times(contenders, rounds, turn_seconds=0.5, is_threaded=threads > 1)
        figures = f"{compiling:.0f} | {error:.0e} | {1e3 * ours:.0f} | {1e3 * eager:.0f} | {eager / ours:.2f}"
        yield f"| {name} | `{route}` | {threads} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--routes", nargs="+", choices=list(ROUTES), default=list(ROUTES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="how often the contenders take turns")
    arguments = parser.parse_args()
    print("| Model | Route | Threads | Compile, s | Error | Ours, ms | Eager, ms | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.models:
        for route in arguments.routes:
            with tempfile.TemporaryDirectory() as cache, torch.no_grad():
                os.environ["SURE_IR_CACHE"] = cache
                for row in rows(name, route, arguments.threads, arguments.rounds):
                    print(row, flush=True)


if __name__ == "__main__":
    main()
