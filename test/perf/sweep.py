#!/usr/bin/env python3
"""Look for cliffs: race seeded random cases of the commonest operators against the peers, and list the worst.

    test/perf/sweep.py --seed 2 --count 10
    test/perf/sweep.py --only Pad TopK-3 --threads 2 --keep /tmp/cases

The peers, the check of the outputs and "lead" are those of race.py. Each engine is timed briefly, and a case that
seems to be behind is timed again. A case depends only on its name and the seed. The exit status is 1 if gyre gets a
case wrong, or if a lead is below --need-each.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from race import PEERS, Timer, gyre_timer, load_onnxruntime, peer_timer, save
from sweep_cases import OPERATORS, draw_case

# A lead below this is measured again, for this many times as long.
SUSPECT_LEAD = 0.8
SECOND_LOOK = 3


@dataclass
class Row:
    label: str
    description: str
    peer: str
    peer_ms: float
    # Milliseconds, or the reason why there are none.
    ours: float | str

    @property
    def lead(self) -> float:
        return 0.0 if isinstance(self.ours, str) else self.peer_ms / self.ours

    def __str__(self) -> str:
        ours = self.ours if isinstance(self.ours, str) else f"{self.ours:.3f}"
        return f"{self.lead:>6.2f}{ours:>9}{self.peer_ms:>9.3f} {self.peer:<12}{self.label:<26} {self.description}"


HEADING = f"{'lead':>6}{'gyre ms':>9}{'peer ms':>9} {'peer':<12}case"


def race_case(name: str, folder: Path, args: argparse.Namespace) -> list[Row]:
    """A row for each number of threads at which a peer gets the case right."""
    (proto, feeds), description = draw_case(name, args.seed)
    model = folder / name / "model.onnx"
    save(proto, model, feeds if args.keep else None)
    expected = load_onnxruntime(model, feeds, 1)()

    def time_peer(peer: str, threads: int, seconds: float) -> float | str:
        # The peer is unloaded on return, so its workers don't spin while the next engine is timed.
        return measure(peer_timer(peer, model, feeds, threads, expected), seconds)

    rows = []
    for threads in args.threads:
        times = {peer: time_peer(peer, threads, args.seconds) for peer in args.peers}
        timed = [(ms, peer) for peer, ms in times.items() if not isinstance(ms, str)]
        if not timed:
            continue
        peer_ms, peer = min(timed)
        ours = gyre_timer(model, feeds, threads, expected)
        row = Row(f"{name} x{threads}", description, peer, peer_ms, measure(ours, args.seconds))
        if 0 < row.lead < SUSPECT_LEAD:
            row.peer_ms = min(peer_ms, float(time_peer(peer, threads, SECOND_LOOK * args.seconds)))
            row.ours = min(float(row.ours), float(measure(ours, SECOND_LOOK * args.seconds)))
        rows.append(row)
    return rows


def measure(timer: Timer | str, seconds: float) -> float | str:
    return timer if isinstance(timer, str) else timer(seconds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=list(OPERATORS), metavar="NAME", help="operators, or single cases")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=5, help="cases for each operator")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=0.01, help="per engine and case")
    parser.add_argument("--worst", type=int, default=20, help="how many cases to list at the end")
    parser.add_argument("--need-each", type=float, default=0, help="exit 1 if any lead is below this")
    parser.add_argument("--keep", type=Path, help="leave the models and inputs in this folder, for profiling")
    args = parser.parse_args()

    if unknown := [name for name in args.only if name.partition("-")[0] not in OPERATORS]:
        parser.error(f"there are no cases of {', '.join(unknown)}; the operators: {', '.join(OPERATORS)}")
    return args


def main() -> int:
    args = parse_arguments()
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    names = [case for name in args.only for case in ([name] if "-" in name else numbered(name, args.count))]
    rows: list[Row] = []
    print(HEADING)
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            for row in race_case(name, args.keep or Path(scratch), args):
                print(row, flush=True)
                rows.append(row)
    if not rows:
        sys.exit("no peer ran any of the cases")

    rows.sort(key=lambda row: row.lead)
    print(f"\nThe worst of {len(rows)}, with seed {args.seed}:\n{HEADING}", *rows[: args.worst], sep="\n")
    mean = statistics.geometric_mean(row.lead for row in rows) if rows[0].lead else 0.0
    print(f"lead over the fastest peer: geometric mean {mean:.2f}, lowest {rows[0].lead:.2f} ({rows[0].label})")
    return int(rows[0].lead == 0 or rows[0].lead < args.need_each)


def numbered(operator: str, count: int) -> list[str]:
    return [f"{operator}-{number}" for number in range(count)]


if __name__ == "__main__":
    sys.exit(main())
