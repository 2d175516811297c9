"""Test benches that feed the streams of an array and take its results, with stalls if they are asked for.

A run takes `+stall=PERCENT` and `+seed=N`. Without stalls it fails unless it takes the predicted cycles.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from sure_ir.dialects.array.design import Check, Design
from sure_ir.targets.hardware.assembly import top_name
from sure_ir.targets.hardware.streams import Traffic, as_bits

_WORDS_IN_A_LINE = 16

_BENCH = """\
module {name} (input clock, input reset, input [31:0] stall, input [31:0] seed, output reg finished);
  wire done, fault;
  integer cycles = 0, errors = 0, n;
  initial finished = 0;

  // Whether a stream pauses in a cycle: a hash of the two.
  function automatic pauses(input [31:0] stream, input [31:0] cycle);
    reg [31:0] hash;
    begin
      hash = (cycle + seed * 32'h632be5ab) * 32'h9e3779b1 + stream * 32'h85ebca6b;
      hash = (hash ^ (hash >> 15)) * 32'h2c1b3c6d;
      pauses = (hash ^ (hash >> 13)) % 100 < stall;
    end
  endfunction

{streams}
  {top} array (
    {ports}
  );

  always @(posedge clock) if (!reset && !finished) begin
    if (!done) cycles <= cycles + 1;
{moves}
    if (done || cycles / 1000 > {cycles}) begin
{checks}
      if (!done || (stall == 0 && cycles != {cycles})) errors = errors + 1;
      if (errors != 0) $fatal(1, "FAIL {top}: %0d errors, %0d cycles, {cycles} predicted", errors, cycles);
      $display("{verdict} {top}: %0d cycles, {cycles} predicted, fault %0d", cycles, {fault});
      finished <= 1;
    end
  end
endmodule
"""

_COMPARISON = """\
for (n = 0; n < {count}; n = n + 1) if ({name}_words[n] !== {name}_expected[n]) begin
        $display("{name}: word %0d is %h, not %h", n, {name}_words[n], {name}_expected[n]);
        errors = errors + 1;
      end"""

_TOP = """\
module tb;
  reg clock = 0, reset = 1;
  reg [31:0] stall, seed;
  wire [{last}:0] finished;
  initial begin
    if (!$value$plusargs("stall=%d", stall)) stall = 0;
    if (!$value$plusargs("seed=%d", seed)) seed = 0;
  end
  always #1 clock = !clock;
  always @(posedge clock) begin
    reset <= 0;
    if (&finished) $finish;
  end
{benches}
endmodule
"""


def testbench(benches: Sequence[tuple[Design, str]]) -> str:
    """The module `tb`, around what `checking_bench` or `file_bench` gave for each design."""
    instances = (
        f"  {top_name(design)}_bench bench{n} (clock, reset, stall, seed, finished[{n}]);"
        for n, (design, _) in enumerate(benches)
    )
    return "\n".join(
        [*(text for _, text in benches), _TOP.format(last=len(benches) - 1, benches="\n".join(instances))]
    )


def checking_bench(
    design: Design,
    streams: Sequence[Traffic],
    before: Mapping[str, NDArray[Any]],
    after: Mapping[str, NDArray[Any]],
) -> str:
    """It holds the inputs, and compares each result with the tensors as they should be `after` the run."""
    declarations, checks = [], []
    for stream in streams:
        words = as_bits((before if stream.is_input else after)[stream.tensor])[stream.positions].tolist()
        memory = f"{stream.name}_{'words' if stream.is_input else 'expected'}"
        if not stream.is_input:
            declarations.append(_memory(stream, memory))
            checks.append(_COMPARISON.format(name=stream.name, count=len(words)))
        assignments = [f"{memory}[{n}] = {stream.width}'h{word:x};" for n, word in enumerate(words)]
        lines = (
            " ".join(assignments[n : n + _WORDS_IN_A_LINE]) for n in range(0, len(words), _WORDS_IN_A_LINE)
        )
        declarations.append("\n    ".join(["initial begin", *lines]) + "\n  end")
    return _bench(design, streams, declarations, checks, "PASS")


def file_bench(design: Design, streams: Sequence[Traffic]) -> str:
    """It reads the words of stream number `n` from `n.hex`, or writes them there."""
    numbered = list(enumerate(streams))
    reads = [f'initial $readmemh("{n}.hex", {s.name}_words);' for n, s in numbered if s.is_input]
    writes = [f'$writememh("{n}.hex", {s.name}_words);' for n, s in numbered if not s.is_input]
    return _bench(design, streams, reads, writes, "DONE")


def _bench(
    design: Design, streams: Sequence[Traffic], declarations: list[str], checks: list[str], verdict: str
) -> str:
    ports = [
        "clock",
        "reset",
        "done",
        *(f"{s.name}_{role}" for s in streams for role in ("data", "valid", "ready")),
    ]
    can_fail = any(isinstance(node, Check) for node in design.nodes)
    counts = [f"if ({s.name}_count != {len(s.positions)}) errors = errors + 1;" for s in streams]
    return _BENCH.format(
        name=f"{top_name(design)}_bench",
        top=top_name(design),
        streams="".join(
            f"  {line}\n" for line in [*(line for s in streams for line in _signals(s)), *declarations]
        ),
        ports=",\n    ".join(f".{port}({port})" for port in ports + ["fault"] * can_fail),
        moves="\n".join(f"    {line}" for n, stream in enumerate(streams) for line in _moves(stream, n)),
        checks="\n".join(f"      {line}" for line in counts + checks),
        cycles=design.cycles,
        verdict=verdict,
        fault="fault" if can_fail else 0,
    )


def _memory(stream: Traffic, name: str) -> str:
    return f"reg [{stream.width - 1}:0] {name} [0:{len(stream.positions) - 1}];"


def _signals(stream: Traffic) -> Iterator[str]:
    name, bits = stream.name, f"[{stream.width - 1}:0]"
    yield _memory(stream, f"{name}_words")
    yield f"integer {name}_count = 0;"
    yield f"reg {name}_on = 1;"
    if stream.is_input:
        yield f"wire {name}_ready;"
        yield f"wire {name}_valid = {name}_on && {name}_count < {len(stream.positions)};"
        yield f"wire {bits} {name}_data = {name}_valid ? {name}_words[{name}_count] : '1;"
    else:
        yield f"wire {name}_valid;"
        yield f"wire {name}_ready = {name}_on;"
        yield f"wire {bits} {name}_data;"


def _moves(stream: Traffic, number: int) -> Iterator[str]:
    """A word that is offered stays so until it is taken."""
    name = stream.name
    yield f"if ({name}_valid && {name}_ready) {name}_count <= {name}_count + 1;"
    if stream.is_input:
        yield f"if (stall != 0 && (!{name}_valid || {name}_ready)) {name}_on <= !pauses({number}, cycles);"
    else:
        yield f"if ({name}_valid && {name}_ready) {name}_words[{name}_count] <= {name}_data;"
        yield f"if (stall != 0) {name}_on <= !pauses({number}, cycles);"
