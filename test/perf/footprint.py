#!/usr/bin/env python3
"""Time ResNet-50 from its file to the first result, beside ONNX Runtime and OpenCV, and weigh each process.

    test/perf/footprint.py --gyre build/gyre

Each engine runs in a new process. "from file" is timed inside it, once its libraries are loaded. "process" and the peak
are of the whole process, so a peer's include Python.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from race import save
from workloads import SUITES

PEER_SCRIPT = """
import sys, time, numpy, {module}
model, x, threads = sys.argv[1], numpy.load(sys.argv[2]), int(sys.argv[3])
start = time.perf_counter()
{work}
print(1000 * (time.perf_counter() - start))
"""
PEERS = {
    "onnxruntime": """
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
session.run(None, {"x": x})""",
    "cv2": """
cv2.setNumThreads(threads)
net = cv2.dnn.readNetFromONNX(model)
net.setInput(x)
net.forward()""",
}


@dataclass
class Engine:
    #: Gives the first result and ends.
    command: list[str]
    #: For gyre, the `gyre bench` that reports its times. A peer's command prints its own.
    bench: list[str] | None = None

    def from_file_ms(self) -> float:
        if self.bench is None:
            return float(subprocess.check_output(self.command))
        report = json.loads(subprocess.check_output(self.bench))
        return float(report["load_ms"] + report["first_call_ms"])

    def process_ms(self) -> float:
        start = time.perf_counter()
        subprocess.check_output(self.command)
        return 1000 * (time.perf_counter() - start)

    def peak_bytes(self) -> int:
        """Through a new interpreter: a child's peak starts from its parent's size, and this process is large."""
        spawn = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
        return 1024 * int(subprocess.check_output([sys.executable, "-S", "-c", spawn, *self.command]).split()[-1])


def engines_for(gyre: str, model: Path, image: Path, threads: int) -> dict[str, Engine]:
    engines = {}
    for module, work in PEERS.items():
        script = PEER_SCRIPT.format(module=module, work=work)
        engines[module] = Engine([sys.executable, "-c", script, str(model), str(image), str(threads)])
    for flags in ([], ["--save-memory"]):
        shared = [str(model), "--input", f"x={image}", "--threads", str(threads), *flags]
        engines[" ".join(["gyre", *flags])] = Engine(
            [gyre, "run", *shared, "--output-dir", str(model.parent)],
            [gyre, "bench", *shared, "--seconds", "0", "--json"],
        )
    return engines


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
        engines = engines_for(args.gyre, model, image, args.threads)
        rounds = [
            {name: (engine.from_file_ms(), engine.process_ms()) for name, engine in engines.items()}
            for _ in range(args.rounds)
        ]
        size = model.stat().st_size
        print(f"{f'file: {size / 1e6:.0f} MB':<20}{'from file ms':>14}{'process ms':>12}{'peak MB':>10}{'of file':>10}")
        for name, engine in engines.items():
            from_file, process = np.min([times[name] for times in rounds], axis=0)
            peak = engine.peak_bytes()
            print(f"{name:<20}{from_file:>14.0f}{process:>12.0f}{peak / 1e6:>10.0f}{peak / size:>10.2f}")


if __name__ == "__main__":
    main()
