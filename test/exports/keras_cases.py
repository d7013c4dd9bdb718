"""Tiny Keras models whose recurrent layers skip masked steps or become Loops, through Model.export and tf2onnx."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from export_case import Array, Case, padded_ids, values
from keras import layers


def export(build: Callable[[], list[Any]], example: Array, path: Path) -> None:
    keras.utils.set_random_seed(0)
    shape = (None, *example.shape[2:])
    model = keras.Sequential([keras.Input(shape, dtype=example.dtype.name), *build()])
    # Biases start at zero, which would hide a mistake in their order.
    model.set_weights([np.random.uniform(-0.7, 0.7, weight.shape) for weight in model.get_weights()])
    model(example)
    model.export(str(path), format="onnx", verbose=False)


def stacked_layers() -> list[Any]:
    return [
        layers.Conv1D(4, 2, padding="causal"),
        layers.GRU(4, return_sequences=True),
        layers.GRU(3, reset_after=False, return_sequences=True),
        layers.SimpleRNN(2, activation="relu", return_sequences=True),
    ]


def stacked_cells() -> list[Any]:
    lstm = layers.LSTMCell(4, activation="softsign", recurrent_activation="hard_sigmoid")
    return [layers.RNN([lstm, layers.GRUCell(3)], return_sequences=True)]


def cases() -> Iterator[Case]:
    ids = [padded_ids(lengths, 9).astype(np.int32) for lengths in ([5, 2, 4], [7, 1])]
    ids[1][0, [0, 3]] = 0  # masked steps before and inside a sequence too
    frames = [values(*batch.shape, 3) * (batch != 0)[..., None] for batch in ids]
    embed = partial(layers.Embedding, 9, 3, mask_zero=True)
    models: dict[str, tuple[Callable[[], list[Any]], list[Array]]] = {
        "masked_lstm": (lambda: [embed(), layers.LSTM(4), layers.Dense(2, "softmax")], ids),
        "masked_gru": (lambda: [layers.Masking(), layers.GRU(4, return_sequences=True)], frames),
        "masked_bilstm": (lambda: [embed(), layers.Bidirectional(layers.LSTM(3, return_sequences=True))], ids),
        "masked_bigru": (lambda: [layers.Masking(), layers.Bidirectional(layers.GRU(3))], frames),
        "conv_lstm": (lambda: [layers.Conv1D(4, 3, padding="same", activation="relu"), layers.LSTM(3)], frames),
        "loop_stack": (stacked_layers, frames),
        "loop_cells": (stacked_cells, frames),
        "loop_bigru": (lambda: [layers.Bidirectional(layers.GRU(3, use_bias=False))], frames),
    }
    for name, (build, inputs) in models.items():
        yield Case(f"{name}_keras", partial(export, build, inputs[0]), [[batch] for batch in inputs])
