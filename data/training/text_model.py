"""Trains, scores and exports a model that predicts the next byte of a text.

The model maps (ids [steps, batch], *state) to (logits [steps, batch, 256], *next_state).
"""

import math
from collections.abc import Iterator
from pathlib import Path

import common
import torch
from torch import Tensor, nn
from torch.nn import functional

BYTE_VALUES = 256
BATCH = 32
WINDOW = 64


class TextModel(nn.Module):
    #: The name and the [layers, units] of each state tensor, whose shape is [layers, batch, units].
    state_sizes: dict[str, tuple[int, int]]

    def zero_state(self, batch: int) -> list[Tensor]:
        return [torch.zeros(layers, batch, units) for layers, units in self.state_sizes.values()]


def split_text(path: Path) -> tuple[Tensor, Tensor]:
    """The first nine tenths of the file, and the held-out last tenth."""
    text = torch.tensor(list(path.read_bytes()))
    held_out = len(text) // 10
    return text[:-held_out], text[-held_out:]


def losses(model: TextModel, text: Tensor) -> Iterator[Tensor]:
    """Truncated back-propagation: BATCH readers go through the text, carrying their state from window to window."""
    length = len(text) // BATCH
    while True:
        columns = text.roll(int(torch.randint(len(text), ())))[: length * BATCH].view(BATCH, length).T
        state = model.zero_state(BATCH)
        for start in range(0, length - WINDOW, WINDOW):
            window = columns[start : start + WINDOW + 1]
            logits, *state = model(window[:-1], *state)
            yield functional.cross_entropy(logits.flatten(0, 1), window[1:].flatten())
            state = [tensor.detach() for tensor in state]


@torch.no_grad()
def bits_per_byte(model: TextModel, text: Tensor) -> float:
    """The mean cost of each byte after the first, starting from a zero state."""
    state, nats = model.zero_state(1), 0.0
    for ids, targets in zip(text[:-1].split(4096), text[1:].split(4096), strict=True):
        logits, *state = model(ids[:, None], *state)
        nats += functional.cross_entropy(logits[:, 0], targets, reduction="sum").item()
    return nats / (len(text) - 1) / math.log(2)


def export(model: TextModel, path: Path) -> None:
    sequence = {0: "steps", 1: "batch"}
    inputs = {"ids": sequence} | {name: {1: "batch"} for name in model.state_sizes}
    outputs = {"logits": sequence} | {f"{name}_out": {1: "batch"} for name in model.state_sizes}
    common.export(model, (torch.zeros(3, 1, dtype=torch.int64), *model.zero_state(1)), inputs, outputs, path)


def main(model_class: type[TextModel], description: str | None, output: str, steps: int, rate: float) -> None:
    parser = common.make_parser(description, output, steps)
    parser.add_argument("text", type=Path, help="the text to learn; its last tenth is held out")
    args = parser.parse_args()
    common.make_repeatable(args.seed)
    training, held_out = split_text(args.text)
    model = model_class()
    common.optimise(model, losses(model, training), args, rate, decay=0.1)
    export(model, args.output)
    print(f"held out: {bits_per_byte(model, held_out):.4f} bits a character")
