#!/usr/bin/env python3
"""Time gyre's streams beside its run on the whole sequence, and beside tract's streams, on one thread.

    pip install numpy onnx tract
    test/perf/stream_race.py --chunks build/test/perf/perf_chunks [MODEL ...]

Each model has one float32 input, whose last free axis is time; any other free axis gets the size 1. A stack of ten
dilated convolutions of 128 channels is always among them. Times are the least of several rounds, in milliseconds for
the whole length, with the streams in their steady state. tract is called from Python, which adds the time that the
last line shows to each of its steps; "lead" is tract's time without that, over gyre's.
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import tract
from onnx import TensorProto, helper, numpy_helper

CHUNKS = (1, 8, 64)


def save_model(path: Path, nodes: list[onnx.NodeProto], channels: int, weights: list[onnx.TensorProto]) -> Path:
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, "time"])] for name in ("x", "y")]
    graph = helper.make_graph(nodes, path.stem, ports[0], ports[1], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def dilated_stack(folder: Path, layers: int = 10, channels: int = 128) -> Path:
    """Residual causal convolutions of width 3, with dilations of 1, 2, 4 ..."""
    random = np.random.default_rng(0)
    nodes, weights, value = [], [], "x"
    for k in range(layers):
        weight = random.normal(0, 0.02, (channels, channels, 3)).astype(np.float32)
        weights.append(numpy_helper.from_array(weight, f"w{k}"))
        result = "y" if k == layers - 1 else f"sum{k}"
        nodes += [
            helper.make_node("Conv", [value, f"w{k}"], [f"conv{k}"], dilations=[2**k], pads=[2 * 2**k, 0]),
            helper.make_node("Relu", [f"conv{k}"], [f"relu{k}"]),
            helper.make_node("Add", [f"relu{k}", value], [result]),
        ]
        value = result
    return save_model(folder / "ten_dilated_convolutions.onnx", nodes, channels, weights)


def time_gyre(program: str, model: Path, length: int) -> dict[str, list[str]]:
    run = subprocess.run([program, model, str(length), "1", *map(str, CHUNKS)], capture_output=True, text=True)
    return {line.split()[0]: line.split()[1:] for line in run.stdout.splitlines()} if run.returncode == 0 else {}


def time_tract(model: Path, length: int, chunk: int) -> float | None:
    """None where tract can't make a stream of the model for that chunk."""
    graph = onnx.load(model, load_external_data=False).graph
    sizes = [size.dim_value for size in graph.input[0].type.tensor_type.shape.dim]
    axis = max(k for k, size in enumerate(sizes) if size == 0)
    symbol = graph.input[0].type.tensor_type.shape.dim[axis].dim_param
    shape = [chunk if k == axis else max(size, 1) for k, size in enumerate(sizes)]
    try:
        loaded = tract.onnx().load(str(model))
        loaded.set_input_fact(0, ",".join(symbol if k == axis else str(size) for k, size in enumerate(shape)) + ",f32")
        for k in range(len(graph.output)):
            loaded.set_output_fact(k, None)
        typed = loaded.into_model()
        typed.transform(tract.Pulse(str(chunk), symbol=symbol))
        state = typed.into_runnable().spawn_state()
        frame = [tract.Tensor.from_numpy(np.random.default_rng(0).normal(size=shape).astype(np.float32))]
        times: list[float] = []
        while len(times) < 3 or sum(times) < 0.3:
            start = time.perf_counter()
            for _ in range(length // chunk):
                state.run(frame)
            times.append(time.perf_counter() - start)
    except tract.TractError:
        return None
    return 1000 * min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--chunks", required=True, help="the program perf_chunks")
    parser.add_argument("--length", type=int, default=1024, help="a multiple of 64")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        nothing = save_model(Path(root) / "nothing.onnx", [helper.make_node("Neg", ["x"], ["y"])], 1, [])
        call = (time_tract(nothing, args.length, 1) or 0) / args.length
        print(f"{'model':<36}{'chunk':>6}{'gyre':>10}{'/ whole':>9}{'tract':>10}{'lead':>7}")
        for model in [dilated_stack(Path(root)), *args.models]:
            name = model.parent.name if model.stem == "model" else model.stem
            gyre = time_gyre(args.chunks, model, args.length)
            for chunk in CHUNKS if gyre else ():
                own, peer = float(gyre[str(chunk)][0]), time_tract(model, args.length, chunk)
                versus = f"{peer:>10.3f}{(peer - call * (args.length // chunk)) / own:>7.2f}" if peer else ""
                print(f"{name:<36}{chunk:>6}{own:>10.3f}{own / float(gyre['whole'][0]):>9.2f}{versus}", flush=True)
            if gyre:
                factor, _, before, after = gyre["ten_times"]
                print(f"{'':<36}ten times the length takes {factor} times as long, and {after} MB after {before}")
        print(f"a call of tract on a model that does nothing takes {1000 * call:.1f} microseconds")


if __name__ == "__main__":
    main()
