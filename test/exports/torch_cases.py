"""Tiny recurrent and convolutional models, through PyTorch's TorchScript exporter and its torch.export one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from export_case import Array, Case, padded_ids, values
from torch import Tensor, nn
from torch.nn import functional

FreeAxes = Sequence[dict[int, str]]


class Tagger(nn.Module):
    """Embeddings through a stacked, bidirectional recurrent layer."""

    def __init__(self, cell: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.embed = nn.Embedding(9, 3)
        self.rnn = cell(3, 3, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(6, 4)

    def forward(self, ids: Tensor) -> Any:
        return self.head(self.rnn(self.embed(ids))[0]).log_softmax(-1)


class StatefulLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(3, 5)

    def forward(self, x: Tensor, h: Tensor, c: Tensor) -> Any:
        y, (h, c) = self.lstm(x, (h, c))
        return y, h, c


class PackedGRU(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(3, 4, bidirectional=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Any:
        y, h = self.gru(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(y)[0], h


class Recogniser(nn.Module):
    """Convolutions, then an LSTM along the image's width."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2))
        self.lstm = nn.LSTM(4, 3, bidirectional=True)
        self.head = nn.Linear(6, 5)

    def forward(self, image: Tensor) -> Any:
        return self.head(self.lstm(self.features(image).flatten(1, 2).permute(2, 0, 1))[0]).softmax(-1)


class MobileBlock(nn.Module):
    """An inverted residual with squeeze and excitation, and a classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1, bias=False), nn.BatchNorm2d(4), nn.Hardswish())
        self.expand = nn.Sequential(nn.Conv2d(4, 8, 1), nn.ReLU6(), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.SiLU())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.project = nn.Conv2d(8, 4, 1)
        self.head = nn.Linear(4, 3)

    def forward(self, image: Tensor) -> Any:
        x = self.stem(image)
        wide = self.expand(x)
        return self.head((x + self.project(wide * self.gate(wide))).mean((2, 3)))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.PReLU(4))
        self.down = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(4, 4, 3, padding=2, dilation=2), nn.InstanceNorm2d(4))
        self.up = nn.ConvTranspose2d(4, 2, 2, 2)
        self.shuffle = nn.PixelShuffle(2)
        self.head = nn.Conv2d(11, 1, 1)

    def forward(self, image: Tensor) -> Any:
        fine = self.enter(image)
        coarse = self.down(fine)
        resized = functional.interpolate(coarse, size=fine.shape[2:], mode="bilinear")
        return self.head(torch.cat([fine, resized, self.up(coarse), self.shuffle(coarse)], 1)).sigmoid()


class CausalEncoder(nn.Module):
    """A gated causal convolution, then self-attention."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(2, 8, 3, dilation=2)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 6, activation="gelu", batch_first=True)

    def forward(self, x: Tensor) -> Any:
        return self.encoder(functional.glu(self.conv(functional.pad(x, (4, 0))), 1).transpose(1, 2))


def export(build: Callable[[], nn.Module], example: Sequence[Array], free: FreeAxes, dynamo: bool, path: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = build().eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and module.num_batches_tracked == 0:
            assert module.running_mean is not None and module.running_var is not None
            module.running_mean.uniform_(-0.2, 0.2)
            module.running_var.uniform_(0.7, 1.3)
    names = [f"input_{k}" for k in range(len(example))]
    axes: dict[str, Any] = {"dynamic_axes": dict(zip(names, free, strict=True))}
    if dynamo:
        axes = {"dynamic_shapes": tuple(free) if any(free) else None, "verbose": False}
    torch.onnx.export(model, tuple(map(torch.from_numpy, example)), path, input_names=names, dynamo=dynamo, **axes)


def both_ways(
    name: str, build: Callable[[], nn.Module], free: FreeAxes, *input_sets: Sequence[Array]
) -> Iterator[Case]:
    """The first set of inputs is the exporter's example."""
    yield Case(f"{name}_torchscript", partial(export, build, input_sets[0], free, False), input_sets)
    yield Case(f"{name}_dynamo", partial(export, build, input_sets[0], free, True), input_sets)


def cases() -> Iterator[Case]:
    text = [padded_ids([5, 5], 9)], [padded_ids([7, 7, 7], 9)]
    for name, cell in (("lstm", nn.LSTM), ("gru", nn.GRU)):
        yield from both_ways(f"{name}_tagger", partial(Tagger, cell), [{0: "batch", 1: "steps"}], *text)
    # The torch.export exporter unrolls a plain RNN, so its length must be fixed.
    yield from both_ways("rnn_tagger", partial(Tagger, nn.RNN), [{}], [padded_ids([3, 3], 9)])

    frames = ([values(steps, 2, 3), values(1, 2, 5), values(1, 2, 5)[..., ::-1].copy()] for steps in (4, 1))
    yield from both_ways("stateful_lstm", StatefulLSTM, [{0: "steps"}, {}, {}], *frames)

    # The torch.export exporter can't trace packed sequences.
    packed = [values(5, 3, 3), np.array([2, 5, 4])], [values(3, 2, 3), np.array([3, 1])]
    yield next(both_ways("packed_gru", PackedGRU, [{0: "steps", 1: "batch"}, {0: "batch"}], *packed))

    yield from both_ways("recogniser", Recogniser, [{3: "width"}], [values(1, 1, 4, 12)], [values(1, 1, 4, 19)])
    image = [{0: "batch", 2: "height", 3: "width"}]
    yield from both_ways("mobile_block", MobileBlock, image, [values(2, 3, 6, 6)], [values(1, 3, 9, 5)])
    yield from both_ways("unet", UNet, image, [values(2, 1, 6, 8)], [values(1, 1, 10, 4)])
    yield from both_ways("causal_encoder", CausalEncoder, [{}], [values(2, 2, 7)])
