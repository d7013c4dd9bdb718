#!/usr/bin/env python3
"""Time ResNet-50 from its file to the first result, beside ONNX Runtime and OpenCV, and weigh gyre's process.

    test/perf/footprint.py --gyre build/gyre

gyre's time is that of the whole `gyre run` process. A peer's leaves out starting Python and importing it.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from race import load_onnxruntime, save
from workloads import SUITES, Feeds


def first_result_in_opencv(model: Path, feeds: Feeds, threads: int) -> None:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromONNX(str(model))
    net.setInput(feeds["x"])
    net.forward()


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def peak_bytes(command: list[str]) -> int:
    """Through a new interpreter: a child's peak starts from its parent's size, and this process holds the model."""
    script = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
    return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", script, *command]).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gyre", required=True, help="the gyre command")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        model, image = Path(scratch) / "model.onnx", Path(scratch) / "x.npy"
        proto, feeds = SUITES["vision"]["resnet50"]()
        save(proto, model)
        np.save(image, feeds["x"])
        usual = [args.gyre, "run", str(model), "--input", f"x={image}", "--output-dir", scratch]
        usual += ["--threads", str(args.threads)]
        commands = {"gyre": usual, "gyre --save-memory": [*usual, "--save-memory"]}
        engines: dict[str, Callable[[], object]] = {
            "onnxruntime": lambda: load_onnxruntime(model, feeds, args.threads)(),
            "cv2": partial(first_result_in_opencv, model, feeds, args.threads),
        }
        for name, command in commands.items():
            engines[name] = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)

        rounds = [{name: milliseconds(work) for name, work in engines.items()} for _ in range(args.rounds)]
        size = model.stat().st_size
        print(f"{f'file: {size / 1e6:.0f} MB':<20}{'ms':>8}{'peak MB':>10}{'of file':>10}")
        for name in engines:
            peak = peak_bytes(commands[name]) if name in commands else 0
            memory = f"{peak / 1e6:>10.0f}{peak / size:>10.2f}" if peak else ""
            print(f"{name:<20}{min(times[name] for times in rounds):>8.0f}{memory}")


if __name__ == "__main__":
    main()
