"""Trains the byte-level SRU for gyre-generate, and exports it with the ai.gyre SRU operator (see sru.py)."""

import text_model
import torch
from sru import SRU
from torch import Tensor, nn

LAYERS = 3
UNITS = 192


class TextSRU(text_model.TextModel):
    def __init__(self) -> None:
        super().__init__()
        self.state_sizes = {"c": (LAYERS, UNITS)}
        self.embedding = nn.Embedding(text_model.BYTE_VALUES, UNITS)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.layers = nn.ModuleList(SRU(UNITS) for _ in range(LAYERS))
        self.head = nn.Linear(UNITS, text_model.BYTE_VALUES)

    def forward(self, ids: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        features, cells = self.embedding(ids), []
        for index, layer in enumerate(self.layers):
            features, cell = layer(features, c[index : index + 1])
            cells.append(cell)
        return self.head(features), torch.cat(cells)


if __name__ == "__main__":
    text_model.main(TextSRU, __doc__, "text_sru.onnx", steps=3000, rate=1e-2)
