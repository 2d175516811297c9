"""What a run measures, and its tables in Markdown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import geometric_mean


@dataclass(frozen=True)
class Row:
    title: str
    threads: int
    seconds: float
    peer: str
    peer_seconds: float
    load: float
    """Operations a second on each core, an f64 one counting twice."""
    compile_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


@dataclass
class Measured:
    """On one instruction set."""

    processor: str
    peak: float = 0
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """By module."""
    cliffs: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each kernel, the seconds that an operation takes in each of its versions."""


def kernel_table(module: str, runs: Mapping[str, Measured]) -> list[str]:
    """A column of ratios for each instruction set and number of threads. The times are of the first."""
    columns: dict[str, dict[str, Row]] = {}
    for cpu, run in runs.items():
        for row in run.rows[module]:
            columns.setdefault(f"{cpu}, {row.threads} threads" if row.threads > 1 else cpu, {})[row.title] = (
                row
            )
    if not columns:
        return []
    first, peak = next(iter(columns.values())), next(iter(runs.values())).peak
    lines = [
        _line("Program", "Best peer", *columns, "Ours, ms", "Of peak", "Compile, s"),
        "|---|---|" + "--:|" * (len(columns) + 3),
    ]
    for title, row in first.items():
        own = [column[title] for column in columns.values()]
        peers = " / ".join(dict.fromkeys(each.peer for each in own))
        share = f"{row.load / peak:.0%}" if row.load else ""
        figures = f"{row.seconds * 1e3:.2f}", share, f"{max(each.compile_seconds for each in own):.1f}"
        lines.append(_line(title, peers, *(f"{each.ratio:.2f}" for each in own), *figures))
    means = (f"{geometric_mean(row.ratio for row in column.values()):.2f}" for column in columns.values())
    return [*lines, _line("Geometric mean", "", *means, "", "", "")]


def cliff_table(runs: Mapping[str, Measured]) -> list[str]:
    """The version of each kernel in which an operation costs most, over that in which it costs least."""
    kernels = next(iter(runs.values())).cliffs
    if not kernels:
        return []
    lines = [
        _line("Kernel", "Versions", *(f"{cpu}: {part}" for cpu in runs for part in ("slowest", "over best"))),
        "|---|--:|" + "---|--:|" * len(runs),
    ]
    for kernel, versions in kernels.items():
        cells = []
        for costs in (run.cliffs[kernel] for run in runs.values()):
            slowest = max(costs, key=costs.__getitem__)
            cells += [slowest, f"{costs[slowest] / min(costs.values()):.2f}"]
        lines.append(_line(kernel, str(len(versions)), *cells))
    return lines


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
