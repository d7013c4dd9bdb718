#!/usr/bin/env python3
"""Show that recurrent layers scale with the steps, and that a busy core doesn't hold them up.

    test/perf/recurrent_scaling.py --gyre build/gyre

"steps": ten times the steps may take at most eleven times as long, and no more scratch memory.
"busy": with another process keeping one of two cores busy, two threads may take at most 1.3 times as long as one.
The two sides take turns, and each one's figure is the lowest of its rounds' medians. Exits 1 if a row misses its limit.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from race import save
from workloads import SUITES, Recurrent

STEPS_LIMIT = 11
BUSY_LIMIT = 1.3
# Enough that the shorter sequence already fills the block of steps whose inputs are multiplied at once.
FEWEST_STEPS = 200
DEFAULT_ROWS = ["lstm-64", "lstm-256", "bilstm-256", "gru-128", "lstm-210-b5"]


@dataclass(frozen=True)
class Figures:
    milliseconds: float
    arena_bytes: int


@dataclass(frozen=True)
class Bench:
    gyre: str
    folder: Path
    rounds: int
    seconds: float

    def compare(self, *sides: tuple[Recurrent, int]) -> list[Figures]:
        """Each side is a layer and a number of threads."""
        commands = []
        for index, (layer, threads) in enumerate(sides):
            model = self.folder / f"{index}.onnx"
            save(layer()[0], model)
            commands.append([self.gyre, "bench", str(model), f"--threads={threads}", f"--seconds={self.seconds}"])
        rounds = [[json.loads(subprocess.check_output([*c, "--json"])) for c in commands] for _ in range(self.rounds)]
        return [
            Figures(min(report["median_ms"] for report in reports), reports[0]["arena_bytes"])
            for reports in zip(*rounds, strict=True)
        ]


@contextmanager
def one_of_two_cores_busy() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        raise SystemExit("the busy check needs two cores")
    cores = sorted(allowed)[:2]
    os.sched_setaffinity(0, cores)
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as rival:
        try:
            os.sched_setaffinity(rival.pid, cores[1:])
            yield
        finally:
            rival.kill()
            os.sched_setaffinity(0, allowed)


def check_steps(bench: Bench, layers: dict[str, Recurrent]) -> bool:
    print(f"{'steps':<16}{'1x ms':>10}{'10x ms':>10}{'ratio':>8}{'1x scratch':>12}{'10x scratch':>12}")
    passed = True
    for name, layer in layers.items():
        short, long = bench.compare(*((replace(layer, steps=factor * FEWEST_STEPS), 1) for factor in (1, 10)))
        ratio = long.milliseconds / short.milliseconds
        times = f"{short.milliseconds:>10.3f}{long.milliseconds:>10.3f}{ratio:>8.2f}"
        print(f"{name:<16}{times}{short.arena_bytes:>12}{long.arena_bytes:>12}", flush=True)
        passed &= ratio <= STEPS_LIMIT and long.arena_bytes <= short.arena_bytes
    return passed


def check_busy_core(bench: Bench, layers: dict[str, Recurrent]) -> bool:
    print(f"{'busy':<16}{'1 thread':>10}{'2 threads':>10}{'ratio':>8}")
    passed = True
    with one_of_two_cores_busy():
        for name, layer in layers.items():
            one, two = bench.compare((layer, 1), (layer, 2))
            ratio = two.milliseconds / one.milliseconds
            print(f"{name:<16}{one.milliseconds:>10.3f}{two.milliseconds:>10.3f}{ratio:>8.2f}", flush=True)
            passed &= ratio <= BUSY_LIMIT
    return passed


def main() -> int:
    checks = {"steps": check_steps, "busy": check_busy_core}
    known = {name: row for name, row in SUITES["recurrent"].items() if isinstance(row, Recurrent)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gyre", required=True, help="the gyre command")
    parser.add_argument("--check", nargs="+", choices=list(checks), default=list(checks))
    parser.add_argument("--only", nargs="+", choices=list(known), default=DEFAULT_ROWS, metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="per side and round")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.gyre, Path(scratch), args.rounds, args.seconds)
        results = [checks[check](bench, {name: known[name] for name in args.only}) for check in args.check]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
