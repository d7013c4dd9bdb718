#!/usr/bin/env python3
"""Measure what Python adds to a call, and whether two Python threads run models at once.

    test/perf/python_calls.py --gyre build/gyre [--model small.onnx ...]

The C++ time of each model is that of `gyre bench`. The default model is one step of an LSTM of 4 units.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from builder import Workload
from race import Timer, median_ms, own_model, save, take_turns
from workloads import Recurrent

import gyre

ROUNDS, SECONDS = 7, 0.3


def report_overhead(command: str, name: str, workload: Workload) -> None:
    proto, feeds = workload
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        save(proto, model)
        bench = [command, "bench", str(model), "--threads", "1", "--json"]
        for k, (input_name, value) in enumerate(feeds.items()):
            np.save(Path(scratch, f"{k}.npy"), value)
            bench += ["--input", f"{input_name}={Path(scratch, f'{k}.npy')}"]
        net = gyre.readNet(model)
        net.setNumThreads(1)
        outputs = net.getUnconnectedOutLayersNames()

        def like_opencv() -> None:
            for input_name, value in feeds.items():
                net.setInput(value, input_name)
            net.forward(outputs)

        timers: dict[str, Timer | str] = {
            "C++": lambda s: json.loads(subprocess.check_output([*bench, "--seconds", str(s)]))["median_ms"],
            "run": partial(median_ms, lambda: net.run(feeds)),
            "setInput and forward": partial(median_ms, like_opencv),
        }
        native, *others = (1000 * float(ms) for ms in take_turns(timers, ROUNDS, SECONDS).values())
    added = ", ".join(f"{label} +{us - native:.1f}" for label, us in zip(list(timers)[1:], others, strict=True))
    print(f"{name}, with {len(feeds)} inputs and {len(outputs)} outputs, in microseconds: C++ {native:.1f}, {added}")


def calls_a_second(calls: list[Callable[[], object]]) -> float:
    """The sum for all the calls, each repeated on a thread of its own."""
    deadline = time.perf_counter() + SECONDS

    def repeat(call: Callable[[], object]) -> int:
        count = 0
        while time.perf_counter() < deadline:
            call()
            count += 1
        return count

    with ThreadPoolExecutor(len(calls)) as pool:
        return sum(pool.map(repeat, calls)) / SECONDS


def report_threads(name: str, workload: Workload) -> None:
    proto, feeds = workload
    net = gyre.readNetFromONNX(proto.SerializeToString())
    net.setNumThreads(1)
    calls: list[Callable[[], object]] = [partial(net.clone().run, feeds) for _ in range(2)]
    one, two = np.max([[calls_a_second(calls[:1]), calls_a_second(calls)] for _ in range(ROUNDS)], axis=0)
    print(f"{name}, in calls a second: one thread {one:.0f}, two {two:.0f}, ratio {two / one:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gyre", required=True, help="the gyre command")
    parser.add_argument("--model", nargs="+", type=Path, default=[], help="further models, with random inputs")
    args = parser.parse_args()

    models = {str(path): own_model(path) for path in args.model}
    for name, workload in ({"lstm-4": Recurrent("LSTM", 1, 1, 4, 4)()} | models).items():
        report_overhead(args.gyre, name, workload)
    lstms = {f"lstm-{size}": Recurrent("LSTM", 100, 1, size, size)() for size in (64, 256)}
    for name, workload in (lstms | models).items():
        report_threads(name, workload)


if __name__ == "__main__":
    main()
