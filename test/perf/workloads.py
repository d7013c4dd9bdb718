"""The benchmark models, built with seeded random weights so that nothing is downloaded."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Third-party models in ONNX's test layout, one a folder. Without them the "real" suite is empty.
REAL_CASES = Path(os.environ.get("GYRE_SHARED_DIR", Path(__file__).resolve().parents[3] / "shared")) / "cases" / "real"
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
CRNN_STAGES = [(64, (2, 2)), (128, (2, 2)), (256, None), (256, (2, 1)), (512, None), (512, (2, 1))]

Feeds = dict[str, np.ndarray]
Workload = tuple[onnx.ModelProto, Feeds]


class Builder:
    """Collects the nodes, weights and inputs of one graph."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.feeds: Feeds = {}

    def input(self, name: str, *shape: int) -> str:
        self.feeds[name] = self.rng.uniform(-1, 1, shape).astype(np.float32)
        return name

    def constant(self, value: np.ndarray) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(value, name))
        return name

    def weight(self, *shape: int, bound: float) -> str:
        return self.constant(self.rng.uniform(-bound, bound, shape).astype(np.float32))

    def node(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        names = [f"t{len(self.nodes)}" + "_" * k for k in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0]

    def conv(
        self,
        x: str,
        c_in: int,
        c_out: int,
        k: int,
        stride: int = 1,
        group: int = 1,
        pad: int | None = None,
        gain: float = 1.0,
    ) -> str:
        w = self.weight(c_out, c_in // group, k, k, bound=gain * (6 * group / (c_in * k * k)) ** 0.5)
        return self.node(
            "Conv",
            x,
            w,
            self.weight(c_out, bound=0.1),
            kernel_shape=[k, k],
            group=group,
            strides=[stride] * 2,
            pads=[k // 2 if pad is None else pad] * 4,
        )

    def recurrent(
        self,
        op: str,
        x: str,
        size: int,
        hidden: int,
        directions: int = 1,
        extra: tuple[str, ...] = (),
        outputs: int = 1,
    ) -> str:
        rows, bound = GATES[op] * hidden, hidden**-0.5
        options = {"linear_before_reset": 1} if op == "GRU" else {}
        return self.node(
            op,
            x,
            self.weight(directions, rows, size, bound=bound),
            self.weight(directions, rows, hidden, bound=bound),
            self.weight(directions, 2 * rows, bound=bound),
            *extra,
            outputs=outputs,
            hidden_size=hidden,
            direction="bidirectional" if directions == 2 else "forward",
            **options,
        )

    def merge_directions(self, y: str) -> str:
        swapped = self.node("Transpose", y, perm=[0, 2, 1, 3])
        return self.node("Reshape", swapped, self.constant(np.array([0, 0, -1], np.int64)))

    def classifier(self, x: str, channels: int) -> str:
        pooled = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node(
            "Gemm", pooled, self.weight(1000, channels, bound=channels**-0.5), self.weight(1000, bound=0.1), transB=1
        )

    def finish(self, *outputs: str) -> Workload:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in self.feeds.items()
        ]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "workload", inputs, results, self.weights)
        opsets = [helper.make_opsetid("", 17)]
        opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in self.nodes} - {""})]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return onnx.shape_inference.infer_shapes(model, data_prop=True), self.feeds


@dataclass(frozen=True)
class Recurrent:
    """One recurrent layer over a whole sequence."""

    op: str
    steps: int
    batch: int
    size: int
    hidden: int
    directions: int = 1

    def __call__(self) -> Workload:
        b = Builder()
        x = b.input("x", self.steps, self.batch, self.size)
        return b.finish(b.recurrent(self.op, x, self.size, self.hidden, self.directions))


def sru(steps: int, batch: int, hidden: int) -> tuple[Workload, np.ndarray]:
    """One SRU layer, which no peer runs, and its output as NumPy computes it."""
    b = Builder()
    x = b.input("x", steps, batch, hidden)
    w, bias, v = b.weight(hidden, 3 * hidden, bound=hidden**-0.5), *(b.weight(2 * hidden, bound=0.5) for _ in range(2))
    workload = b.finish(b.node("SRU", x, w, bias, "", "", v, domain="ai.gyre"))

    weights, biases, peepholes = (numpy_helper.to_array(tensor).astype(np.float64) for tensor in b.weights)
    cell, outputs = np.zeros((batch, hidden)), []
    for step in b.feeds[x]:
        parts = (step @ weights).reshape(batch, hidden, 3).transpose(2, 0, 1)
        forget, reset = 1 / (1 + np.exp(-parts[1:] - peepholes.reshape(2, 1, -1) * cell - biases.reshape(2, 1, -1)))
        cell = forget * cell + (1 - forget) * parts[0]
        outputs.append(reset * np.tanh(cell) + (1 - reset) * step)
    return workload, np.stack(outputs)


def lstm_step() -> Workload:
    """One frame through two stacked LSTMs, with the state passed in and out."""
    b = Builder()
    x, states = b.input("x", 1, 1, 256), []
    for layer in range(2):
        state = ("", b.input(f"h{layer}", 1, 1, 256), b.input(f"c{layer}", 1, 1, 256))
        y = b.recurrent("LSTM", x, 256, 256, extra=state, outputs=3)
        states += b.nodes[-1].output[1:]
        x = b.node("Squeeze", y, b.constant(np.array([1], np.int64)))
    return b.finish(x, *states)


def lstm_ragged() -> Workload:
    """A padded batch of sentences of 5 to 64 tokens."""
    b = Builder()
    x = b.input("x", 64, 16, 128)
    b.feeds["lengths"] = np.append(b.rng.integers(5, 48, 15), 64).astype(np.int32)
    return b.finish(b.recurrent("LSTM", x, 128, 256, 2, extra=("lengths",)))


def crnn(batch: int = 1) -> Workload:
    """The text recogniser of Shi, Bai and Yao (2015) on 32x128 crops."""
    b = Builder()
    x, channels = b.input("x", batch, 1, 32, 128), 1
    for width, pool in CRNN_STAGES:
        x, channels = b.node("Relu", b.conv(x, channels, width, 3)), width
        if pool:
            x = b.node("MaxPool", x, kernel_shape=pool, strides=pool)
    x = b.node("Relu", b.conv(x, 512, 512, 2, pad=0))
    x = b.node("Transpose", b.node("Squeeze", x, b.constant(np.array([2], np.int64))), perm=[2, 0, 1])
    for size, out in [(512, 256), (256, 37)]:
        x = b.merge_directions(b.recurrent("LSTM", x, size, 256, 2))
        x = b.node("Add", b.node("MatMul", x, b.weight(512, out, bound=0.05)), b.weight(out, bound=0.1))
    return b.finish(x)


def resnet(depths: list[int], bottleneck: bool, batch: int = 1) -> Workload:
    b = Builder()
    x = b.node("Relu", b.conv(b.input("x", batch, 3, 224, 224), 3, 64, 7, 2))
    x, channels = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        out = width * 4 if bottleneck else width
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                y = b.node("Relu", b.conv(x, channels, width, 1))
                y = b.conv(b.node("Relu", b.conv(y, width, width, 3, stride)), width, out, 1, gain=0.3)
            else:
                y = b.conv(b.node("Relu", b.conv(x, channels, width, 3, stride)), width, out, 3, gain=0.3)
            if stride != 1 or channels != out:
                x = b.conv(x, channels, out, 1, stride)
            x, channels = b.node("Relu", b.node("Add", y, x)), out
    return b.finish(b.classifier(x, channels))


def mobilenet_v2(batch: int = 1) -> Workload:
    b = Builder()
    low, high = b.constant(np.array(0, np.float32)), b.constant(np.array(6, np.float32))

    def relu6(t: str) -> str:
        return b.node("Clip", t, low, high)

    x, channels = relu6(b.conv(b.input("x", batch, 3, 224, 224), 3, 32, 3, 2)), 32
    for expand, out, repeats, first_stride in [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]:
        for block in range(repeats):
            wide = channels * expand
            y = relu6(b.conv(x, channels, wide, 1)) if expand != 1 else x
            y = relu6(b.conv(y, wide, wide, 3, 1 if block else first_stride, group=wide))
            y = b.conv(y, wide, out, 1, gain=0.6)
            x, channels = b.node("Add", x, y) if block else y, out
    return b.finish(b.classifier(relu6(b.conv(x, channels, 1280, 1)), 1280))


@dataclass(frozen=True)
class FourBitProduct:
    """One MatMulNBits with blocks of 32. At accuracy level 4 an engine may round the rows to 8 bits."""

    rows: int
    depth: int
    columns: int
    level: int = 0

    def __call__(self) -> Workload:
        b, blocks = Builder(), self.depth // 32
        values = b.constant(b.rng.integers(0, 256, (self.columns, blocks, 16), np.uint8))
        scales = b.weight(self.columns, blocks, bound=0.01)
        sizes = {"K": self.depth, "N": self.columns, "bits": 4, "block_size": 32, "accuracy_level": self.level}
        x = b.input("x", self.rows, self.depth)
        b.nodes.append(helper.make_node("MatMulNBits", [x, values, scales], ["y"], None, None, "com.microsoft", **sizes))
        return b.finish("y")


def real_case(folder: Path) -> Workload:
    files = sorted(folder.glob("test_data_set_0/input_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    tensors = [onnx.load_tensor(str(path)) for path in files]
    return onnx.load(str(folder / "model.onnx")), {t.name: numpy_helper.to_array(t) for t in tensors}


SUITES: dict[str, dict[str, Callable[[], Workload]]] = {
    "recurrent": {
        "lstm-step": lstm_step,
        "lstm-64": Recurrent("LSTM", 100, 1, 64, 64),
        "lstm-256": Recurrent("LSTM", 100, 1, 256, 256),
        "lstm-1024": Recurrent("LSTM", 25, 1, 1024, 1024),
        "bilstm-256": Recurrent("LSTM", 64, 1, 512, 256, 2),
        "lstm-512-b32": Recurrent("LSTM", 50, 32, 512, 512),
        "lstm-ragged": lstm_ragged,
        "gru-128": Recurrent("GRU", 200, 1, 40, 128),
        "bigru-256-b8": Recurrent("GRU", 50, 8, 256, 256, 2),
        "lstm-210-b5": Recurrent("LSTM", 40, 5, 123, 210),
        "gru-333": Recurrent("GRU", 50, 1, 77, 333),
        "rnn-512-b4": Recurrent("RNN", 100, 4, 512, 512),
    },
    "vision": {
        "crnn": crnn,
        "resnet18": lambda: resnet([2, 2, 2, 2], bottleneck=False),
        "resnet50": lambda: resnet([3, 4, 6, 3], bottleneck=True),
        "mobilenet-v2": mobilenet_v2,
    },
    "four-bit": {
        f"q4-{rows}x{depth}x{columns}{'-a4' if level else ''}": FourBitProduct(rows, depth, columns, level)
        for level in (0, 4)
        for rows, depth, columns in [(1, 768, 2304), (1, 768, 3072), (1, 3072, 768), (1, 768, 50257), (128, 768, 3072)]
    },
    "real": {
        path.parent.name: partial(real_case, path.parent)
        for path in sorted(REAL_CASES.glob("*/model.onnx"))
        if "int8" not in path.parent.name
    },
}
