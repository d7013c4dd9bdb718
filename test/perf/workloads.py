"""The suites of models that race.py times."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from builder import Builder, Feeds, Workload
from corners import CORNERS
from onnx import helper, numpy_helper

# Third-party models in ONNX's test layout, one a folder. Without them the "real" suite is empty.
REAL_CASES = Path(os.environ.get("GYRE_SHARED_DIR", Path(__file__).resolve().parents[3] / "shared")) / "cases" / "real"
CRNN_STAGES = [(64, (2, 2)), (128, (2, 2)), (256, None), (256, (2, 1)), (512, None), (512, (2, 1))]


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
class Transformer:
    """Attention and GELU spelled out, as exporters write them. With `past`, one step of a decoder and its cache."""

    layers: int
    width: int
    heads: int
    tokens: int
    batch: int = 1
    masked: bool = False
    past: int = 0

    def __call__(self) -> Workload:
        b, width, depth = Builder(), self.width, self.width // self.heads
        x, caches = b.input("x", self.batch, self.tokens, width), []
        if self.masked:
            kept = np.arange(self.tokens) < b.rng.integers(self.tokens // 2, self.tokens + 1, (self.batch, 1, 1, 1))
            b.feeds["mask"] = np.where(kept, 0, np.finfo(np.float32).min).astype(np.float32)
        for layer in range(self.layers):
            normed = b.layer_norm(x, width)
            q, k, v = (
                b.node(
                    "Transpose",
                    b.node("Reshape", b.linear(normed, width, width), b.ints(0, 0, self.heads, depth)),
                    perm=[0, 2, 1, 3],
                )
                for _ in "qkv"
            )
            if self.past:
                k, v = (
                    b.node(
                        "Concat", b.input(f"past_{name}{layer}", self.batch, self.heads, self.past, depth), new, axis=2
                    )
                    for name, new in (("k", k), ("v", v))
                )
                caches += [k, v]
            scores = b.node("Div", b.node("MatMul", q, b.node("Transpose", k, perm=[0, 1, 3, 2])), b.scalar(depth**0.5))
            weights = b.node("Softmax", b.node("Add", scores, "mask") if self.masked else scores, axis=-1)
            mixed = b.node("Transpose", b.node("MatMul", weights, v), perm=[0, 2, 1, 3])
            x = b.node("Add", x, b.linear(b.node("Reshape", mixed, b.ints(0, 0, width)), width, width))
            wide = b.linear(b.layer_norm(x, width), width, 4 * width)
            gate = b.node("Add", b.node("Erf", b.node("Div", wide, b.scalar(2**0.5))), b.scalar(1))
            x = b.node("Add", x, b.linear(b.node("Mul", b.node("Mul", wide, gate), b.scalar(0.5)), 4 * width, width))
        return b.finish(b.layer_norm(x, width), *caches)


@dataclass(frozen=True)
class Quantized:
    """Another workload after ONNX Runtime's quantiser: "qdq" or "operator" (calibrated), or "dynamic"."""

    build: Callable[[], Workload]
    form: str

    def __call__(self) -> Workload:
        from onnxruntime import quantization as q

        class OneSample(q.CalibrationDataReader):
            def get_next(self) -> Feeds | None:
                return samples.pop() if samples else None

        logging.disable(logging.WARNING)
        model, feeds = self.build()
        samples = [feeds]
        # Seven-bit weights keep ONNX Runtime from saturating on processors without VNNI.
        options = {"per_channel": True, "reduce_range": True, "weight_type": q.QuantType.QInt8}
        with tempfile.TemporaryDirectory() as scratch:
            plain, small = Path(scratch) / "plain.onnx", Path(scratch) / "small.onnx"
            onnx.save(model, str(plain))
            if self.form == "dynamic":
                q.quantize_dynamic(plain, small, **options)
            else:
                form = q.QuantFormat.QDQ if self.form == "qdq" else q.QuantFormat.QOperator
                q.quantize_static(plain, small, OneSample(), form, activation_type=q.QuantType.QUInt8, **options)
            return onnx.load(str(small)), feeds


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
        sizes: dict[str, Any] = {
            "K": self.depth,
            "N": self.columns,
            "bits": 4,
            "block_size": 32,
            "accuracy_level": self.level,
        }
        x = b.input("x", self.rows, self.depth)
        b.nodes.append(
            helper.make_node("MatMulNBits", [x, values, scales], ["y"], None, None, "com.microsoft", **sizes)
        )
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
    "attention": {
        "minilm-128": Transformer(6, 384, 12, 128, masked=True),
        "minilm-16-b8": Transformer(6, 384, 12, 16, batch=8, masked=True),
        "vit-small": Transformer(12, 384, 6, 197),
        "speech-1500": Transformer(4, 384, 6, 1500),
        "decoder-step": Transformer(6, 768, 12, 1, past=256),
    },
    "int8": {
        "resnet18-qdq": Quantized(lambda: resnet([2, 2, 2, 2], bottleneck=False), "qdq"),
        "resnet50-qdq": Quantized(lambda: resnet([3, 4, 6, 3], bottleneck=True), "qdq"),
        "mobilenet-qdq": Quantized(mobilenet_v2, "qdq"),
        "resnet18-operator": Quantized(lambda: resnet([2, 2, 2, 2], bottleneck=False), "operator"),
        "lstm-256-dynamic": Quantized(Recurrent("LSTM", 100, 1, 256, 256), "dynamic"),
        "lstm-1024-dynamic": Quantized(Recurrent("LSTM", 25, 1, 1024, 1024), "dynamic"),
        "lstm-b32-dynamic": Quantized(Recurrent("LSTM", 50, 32, 512, 512), "dynamic"),
        "minilm-dynamic": Quantized(Transformer(6, 384, 12, 128, masked=True), "dynamic"),
    },
    "corners": CORNERS,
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
