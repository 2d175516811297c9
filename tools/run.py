"""`sure-run`: run a program, and report on a schedule for it."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from sure_ir.diagnostics import handling
from sure_ir.tools.catalogue import listing
from sure_ir.tools.console import exit_status, own_arguments, report, write_outputs
from sure_ir.tools.run_arguments import parse_arguments


def main(argv: Sequence[str] | None = None) -> int:
    # As in dfactl, status 1 is kept for an illegal schedule.
    return exit_status(lambda: _run(own_arguments() if argv is None else argv), failure=2)


def _run(argv: Sequence[str]) -> int:
    with handling(report):
        args = parse_arguments(argv)
        if args.list:
            write_outputs({"-": "".join(f"{line}\n" for line in listing()).encode()})
            return 0
        # NumPy and isl are slow to import, and Ctrl-C should be quiet from the start.
        from sure_ir.tools.run_steps import run

        return 0 if run(args) else 1


if __name__ == "__main__":
    sys.exit(main())
