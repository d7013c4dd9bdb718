"""Tiny PyTorch models that expose no state, which test/streams feeds in chunks."""

from collections.abc import Iterator
from typing import Any

import torch
from export_case import Case, padded_ids, values
from torch import Tensor, nn
from torch_cases import both_ways


class ZeroStart(nn.Module):
    """The exporter computes the zero state from the input's shape."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(3, 4, num_layers=2)

    def forward(self, x: Tensor) -> Any:
        return self.lstm(x)[0]


class BatchFirst(nn.Module):
    """Tokens, and a learnt initial state."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(9, 3)
        self.start = nn.Parameter(torch.randn(1, 1, 4))
        self.gru = nn.GRU(3, 4, batch_first=True)
        self.head = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 5), nn.LogSoftmax(-1))

    def forward(self, ids: Tensor) -> Any:
        return self.head(self.gru(self.embed(ids), self.start.expand(-1, ids.shape[0], -1).contiguous())[0])


class Video(nn.Module):
    """A CNN on each frame, with the batch and time folded into one axis."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2))
        self.lstm = nn.LSTM(8, 3, batch_first=True)

    def forward(self, clip: Tensor) -> Any:
        batch, steps = clip.shape[:2]
        return self.lstm(self.features(clip.flatten(0, 1)).reshape(batch, steps, -1))[0]


class Classifier(nn.Module):
    """One result from the last step, and one from the final state."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True)
        self.head = nn.Linear(4, 2)

    def forward(self, x: Tensor) -> Any:
        y, (_, c) = self.lstm(x)
        return self.head(y[:, -1]).softmax(-1), self.head(c[-1])


def cases() -> Iterator[Case]:
    batch_first = [{0: "batch", 1: "steps"}]
    yield from both_ways("streamed_zero_start", ZeroStart, [{0: "steps", 1: "batch"}], [values(9, 2, 3)])
    yield from both_ways("streamed_batch_first", BatchFirst, batch_first, [padded_ids([9, 9], 9)])
    yield from both_ways("streamed_video", Video, batch_first, [values(2, 9, 1, 4, 4)])
    yield from both_ways("streamed_classifier", Classifier, batch_first, [values(2, 9, 3)])
