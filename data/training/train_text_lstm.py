"""Trains the byte-level LSTM that gyre-generate uses by default."""

import text_model
from torch import Tensor, nn

EMBEDDING = 48
HIDDEN = 256


class TextLSTM(text_model.TextModel):
    def __init__(self) -> None:
        super().__init__()
        self.state_sizes = {"h": (1, HIDDEN), "c": (1, HIDDEN)}
        self.embedding = nn.Embedding(text_model.BYTE_VALUES, EMBEDDING)
        self.lstm = nn.LSTM(EMBEDDING, HIDDEN)
        self.head = nn.Linear(HIDDEN, text_model.BYTE_VALUES)

    def forward(self, ids: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, (h, c) = self.lstm(self.embedding(ids), (h, c))
        return self.head(features), h, c


if __name__ == "__main__":
    text_model.main(TextLSTM, __doc__, "text_lstm.onnx", steps=3500, rate=8e-3)
