#!/usr/bin/env python3
"""Time gyre's CUDA back end beside PyTorch on cuDNN, eager and replayed as a CUDA graph.

    pip install numpy onnx onnxruntime torch torchvision
    test/perf/race_gpu.py --gyre build/gyre --suite recurrent

Every figure is wall time from a float32 input in ordinary host memory to a float32 output
there. fp32 means no TF32 on either side. PyTorch runs the same architectures with weights of its
own. gyre is timed only where its outputs match ONNX Runtime's on the CPU, and the exit status is
1 if it fails on any model. "lead" is the faster PyTorch time over gyre's.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import race
import torch
import torchvision
import workloads
from builder import Workload
from torch import nn
from workloads import Recurrent

TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}


class RecurrentPeer(nn.Module):
    def __init__(self, spec: Recurrent) -> None:
        super().__init__()
        self.layer = getattr(nn, spec.op)(spec.size, spec.hidden, bidirectional=spec.directions == 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x)[0]


class CrnnPeer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 1
        for width, pool in workloads.CRNN_STAGES:
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            layers += [nn.MaxPool2d(pool)] if pool else []
            channels = width
        self.features = nn.Sequential(*layers, nn.Conv2d(512, 512, 2), nn.ReLU(inplace=True))
        self.lstms = nn.ModuleList(nn.LSTM(size, 256, bidirectional=True) for size in (512, 256))
        self.heads = nn.ModuleList(nn.Linear(512, out) for out in (256, 37))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.features(x).squeeze(2).permute(2, 0, 1)
        for lstm, head in zip(self.lstms, self.heads, strict=True):
            x = head(lstm(x)[0])
        return x


def folded(model: nn.Module) -> nn.Module:
    """The model without batch normalisation, as it is once that is folded into the convolutions."""
    for name, child in model.named_children():
        setattr(model, name, nn.Identity() if isinstance(child, nn.BatchNorm2d) else folded(child))
    return model


def resnet50_peer() -> nn.Module:
    return folded(torchvision.models.resnet50())


# For each model, what builds gyre's and what builds PyTorch's.
SUITES: dict[str, dict[str, tuple[Callable[[], Workload], Callable[[], nn.Module]]]] = {
    "recurrent": {
        name: (spec, partial(RecurrentPeer, spec))
        for name, spec in workloads.SUITES["recurrent"].items()
        if isinstance(spec, Recurrent)
    },
    "vision": {
        "crnn": (workloads.crnn, CrnnPeer),
        "crnn-b32": (partial(workloads.crnn, 32), CrnnPeer),
        "resnet50": (partial(workloads.resnet, [3, 4, 6, 3], True), resnet50_peer),
        "resnet50-b32": (partial(workloads.resnet, [3, 4, 6, 3], True, 32), resnet50_peer),
        "mobilenet-v2": (workloads.mobilenet_v2, lambda: folded(torchvision.models.mobilenet_v2())),
    },
}


def torch_timers(module: nn.Module, x: np.ndarray, half: bool, device: str) -> dict[str, race.Timer | str]:
    dtype = torch.float16 if half else torch.float32
    module = module.eval().to(device, dtype)
    if half and x.ndim == 4:
        module = module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    host = torch.from_numpy(x)
    staged = host.to(device, copy=True)

    def compute() -> torch.Tensor:
        return module(staged.to(dtype)).float().contiguous()

    for _ in range(3):
        output = compute().cpu()

    def timer(step: Callable[[], torch.Tensor]) -> race.Timer:
        def infer() -> None:
            staged.copy_(host)
            output.copy_(step())

        return partial(race.median_ms, infer)

    if device == "cpu":
        return {"torch": timer(compute), "torch-graph": "absent"}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = compute()

    def replay() -> torch.Tensor:
        graph.replay()
        return replayed

    return {"torch": timer(compute), "torch-graph": timer(replay)}


def gyre_timer(gyre: str, arguments: list[str], expected: list[np.ndarray], tolerance: float) -> race.Timer | str:
    """Times gyre through its command, because a GPU's machine may be unable to build the Python package."""
    with tempfile.TemporaryDirectory() as scratch:
        if subprocess.run([gyre, "run", *arguments, "--output-dir", scratch]).returncode:
            return "fails"
        outputs = [np.load(Path(scratch) / f"output_{k}.npy") for k in range(len(expected))]
    if not race.agrees(outputs, expected, tolerance):
        return "wrong"
    bench = [gyre, "bench", *arguments, "--json", "--seconds"]
    return lambda seconds: float(json.loads(subprocess.check_output([*bench, str(seconds)]))["median_ms"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gyre", required=True, help="the gyre command")
    parser.add_argument("--suite", nargs="+", choices=list(SUITES), default=list(SUITES))
    parser.add_argument("--only", nargs="+", metavar="MODEL")
    parser.add_argument("--precision", nargs="+", choices=list(TOLERANCES), default=list(TOLERANCES))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.2, help="per engine and round")
    parser.add_argument("--need-mean", type=float, default=0, help="exit 1 below this mean lead")
    parser.add_argument("--need-each", type=float, default=0, help="exit 1 if any lead is below this")
    parser.add_argument(
        "--backend", choices=["cuda", "cpu"], default="cuda", help="cpu tries this script without a GPU"
    )
    args = parser.parse_args()
    if unknown := set(args.only or []).difference(*(SUITES[suite] for suite in args.suite)):
        parser.error(f"the suites have no model {', '.join(sorted(unknown))}")
    if args.backend == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return args


def main() -> int:
    args = parse_arguments()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    if args.backend == "cuda":
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    print(f"{'milliseconds':<28}{'torch':>13}{'torch-graph':>13}{'gyre':>13}{'lead':>8}")
    leads: dict[str, float] = {}
    for name, (build, peer) in (item for suite in args.suite for item in SUITES[suite].items()):
        if args.only and name not in args.only:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch) / "model.onnx"
            proto, feeds = build()
            race.save(proto, model, feeds)
            expected = race.load_onnxruntime(model, feeds, 0)()
            for precision in args.precision:
                timers = torch_timers(peer(), feeds["x"], precision == "fp16", args.backend)
                arguments = [str(model), "--input", str(model.with_name("inputs.npz")), "--precision", precision]
                arguments += ["--backend", args.backend, "--no-fallback"]
                timers["gyre"] = gyre_timer(args.gyre, arguments, expected, TOLERANCES[precision])
                label = f"{name} {precision}"
                leads[label] = race.report_row(label, race.take_turns(timers, args.rounds, args.seconds))
    return race.verdict(leads, args.need_mean, args.need_each) or int(not all(leads.values()))


if __name__ == "__main__":
    sys.exit(main())
