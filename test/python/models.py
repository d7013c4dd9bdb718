"""Small models for the tests, in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import gyre

ROOT = Path(__file__).resolve().parents[2]
TEXT_LSTM, TRACKER = ROOT / "data" / "text_lstm.onnx", ROOT / "data" / "tracker.onnx"


def random(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def parse(graph: str, **weights: np.ndarray) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> model {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def load(graph: str, **weights: np.ndarray) -> gyre.Net:
    return gyre.readNetFromONNX(parse(graph, **weights).SerializeToString())


def doubler() -> gyre.Net:
    return load("(float[rows, columns] x) => (float[rows, columns] y) { y = Add(x, x) }")


def accumulator() -> gyre.Net:
    """Gives the sum of the frames so far, so a frame that is lost or repeated shows in every later result."""
    return load(
        """(float[batch, 2] x, float[batch, 2] sum_in) => (float[batch, 2] y, float[batch, 2] sum_out) {
            sum_out = Add(x, sum_in)
            y = Identity(sum_out)
        }"""
    )


def smoother() -> gyre.Net:
    """Sums each position with its two neighbours, so a result waits for the next frame."""
    return load(
        "(float[1, 1, time] x) => (float[1, 1, time] y) { y = Conv <pads = [1, 1]> (x, w) }",
        w=np.ones((1, 1, 3), np.float32),
    )


COUNTER = """(int64 turns, float[1] x) => (float[1] y) {
    y = Loop (turns, "", x) <body = step (int64 k, bool go, float[1] a) => (bool more, float[1] b) {
        more = Identity(go)
        one = Constant <value = float[1] {1}> ()
        b = Add(a, one)
    }>
}"""
