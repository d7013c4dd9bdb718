import pickle

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gyre

STEPS, BATCH, INPUT, HIDDEN = 4, 2, 3, 5
RNG = np.random.default_rng(0)


def values(*shape):
    return RNG.uniform(-1, 1, shape)


def onnx_weights(gates):
    return values(1, gates * HIDDEN, INPUT), values(1, gates * HIDDEN, HIDDEN), values(1, 2 * gates * HIDDEN)


X, STATE, LENGTHS = values(STEPS, BATCH, INPUT), values(2, BATCH, HIDDEN), np.array([STEPS, 2], np.int32)
LSTM_WEIGHTS = values(2, INPUT, 4 * HIDDEN), values(2, HIDDEN, 4 * HIDDEN), values(2, 4 * HIDDEN)
# Each layer, its inputs, and the names of its outputs' gradients.
CASES = {
    "LSTM": (
        gyre.LSTM(*LSTM_WEIGHTS, P=values(2, 3 * HIDDEN), direction="concat", forget_bias=1),
        {"X": X, "initial_h": STATE, "initial_c": -STATE, "sequence_lens": LENGTHS},
        ["dY", "dY_h", "dY_c"],
    ),
    "GRU": (gyre.GRU(*onnx_weights(3)), {"X": X, "initial_h": STATE[:1]}, ["dY", "dY_h"]),
    "RNN": (gyre.RNN(*onnx_weights(1)), {"X": X, "initial_h": STATE[:1]}, ["dY", "dY_h"]),
    "SRU": (
        gyre.SRU(values(INPUT, 8 * HIDDEN), values(4 * HIDDEN), values(4 * HIDDEN), direction="concat"),
        {"X": X, "initial_c": STATE},
        ["dY", "dY_c"],
    ),
    "Conv2D": (
        gyre.Conv2D(values(4, 1, 3, 2), values(4), strides=(2, 1), pads=[1, 0, 1, 1], group=2),
        {"X": values(2, 2, 5, 4)},
        ["dY"],
    ),
}


def outputs_of(layer, inputs):
    outputs = layer(**inputs)
    return outputs if isinstance(outputs, tuple) else (outputs,)


@pytest.mark.parametrize(
    ("name", "operator", "attributes"),
    [
        ("GRU", "GRU", {"hidden_size": HIDDEN, "linear_before_reset": 1}),
        ("RNN", "RNN", {"hidden_size": HIDDEN}),
        ("Conv2D", "Conv", {"strides": [2, 1], "pads": [1, 0, 1, 1], "group": 2}),
    ],
)
def test_forward_matches_the_reference_of_onnx(name, operator, attributes):
    layer, inputs, _ = CASES[name]
    names = ["X", *layer.weights, *(["", "initial_h"] if "initial_h" in inputs else [])]
    node = onnx.helper.make_node(operator, names, ["Y"], **attributes)
    expected = ReferenceEvaluator(node).run(None, inputs | layer.weights)[0]
    np.testing.assert_allclose(outputs_of(layer, inputs)[0], expected, atol=1e-9, strict=True)


def test_the_lstm_follows_its_equations():
    W, R, B = (weight[:1] for weight in LSTM_WEIGHTS)
    h = c = np.zeros((BATCH, HIDDEN))
    for x in X:
        i, f, g, o = np.split(x @ W[0] + h @ R[0] + B[0], 4, 1)
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o))
    Y, final_h, final_c = gyre.LSTM(*(weight.astype("f4") for weight in (W, R, B))).forward(X)
    assert Y.dtype == np.float32
    np.testing.assert_allclose([Y[-1], final_h[0], final_c[0]], [h, h, c], atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_backward_matches_finite_differences(name):
    layer, inputs, upstream_names = CASES[name]
    layer, inputs = pickle.loads(pickle.dumps(layer)), {key: value.copy() for key, value in inputs.items()}
    upstream = [values(*output.shape) for output in outputs_of(layer, inputs)]
    gradients = layer.backward(**inputs, **dict(zip(upstream_names, upstream, strict=True)))
    variables = {key: value for key, value in (inputs | layer.weights).items() if key != "sequence_lens"}
    assert gradients.keys() == variables.keys()

    def loss():
        return sum((output * weight).sum() for output, weight in zip(outputs_of(layer, inputs), upstream, strict=True))

    for key, variable in variables.items():
        step = 1e-6 * values(*variable.shape)
        variable += step
        above = loss()
        variable -= 2 * step
        assert (above - loss()) / 2 == pytest.approx((gradients[key] * step).sum(), rel=1e-4), key


def test_mistakes_are_named():
    layer, inputs, _ = CASES["GRU"]
    with pytest.raises(gyre.InputError, match="no input 'h0'; its inputs: X, sequence_lens, initial_h"):
        layer.forward(X, h0=STATE)
    with pytest.raises(gyre.InputError, match="W is"):
        layer.forward(values(STEPS, BATCH, INPUT + 1))
    with pytest.raises(gyre.ModelError, match="no upstream gradient"):
        layer.backward(**inputs)
    with pytest.raises(gyre.Error, match="stride"):
        gyre.Conv2D(values(1, 1, 1, 1), stride=2)
