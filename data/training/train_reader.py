"""Trains the CRNN that gyre-read uses by default, on rendered text."""

import argparse
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import common
import cv2
import rendered_text
import torch
from rendered_text import CHARSET, HEIGHT, Box, Picture, Renderer
from torch import Tensor, nn
from torch.nn import functional

CLASSES = ["", *CHARSET, " "]  # Class 0 is CTC's blank.
BATCH = 24
WIDTH_MULTIPLE = 16
TEST_WORDS = 2000

#: Each kind of box's share of the training pictures.
Mix = Mapping[Box, float]
FIRST_MIX: Mix = {Box.TIGHT: 0.4, Box.LOOSE: 0.6}
SECOND_MIX: Mix = {Box.TIGHT: 0.15, Box.LOOSE: 0.7, Box.FLUSH: 0.15}


def convolution(inputs: int, outputs: int, kernel: int, stride: tuple[int, int]) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)
    )


def local_mean(pictures: Tensor) -> Tensor:
    """The mean of the square of full height around each column."""
    columns = pictures.mean(2, keepdim=True)
    return functional.avg_pool2d(columns, (1, HEIGHT + 1), 1, (0, HEIGHT // 2), count_include_pad=False)


def even_out(pictures: Tensor) -> Tensor:
    """Makes pictures grey, and takes out their local brightness and contrast."""
    grey = pictures.mean(1, keepdim=True)
    centred = grey - local_mean(grey)
    return centred / (local_mean(centred * centred) + 1e-3).sqrt()


class Reader(nn.Module):
    """Maps pictures [batch, channels, HEIGHT, width] to class probabilities [batch, width / 4, classes]."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            convolution(1, 16, 5, (2, 2)),
            convolution(16, 48, 3, (2, 2)),
            convolution(48, 64, 3, (2, 1)),
            convolution(64, 64, 3, (1, 1)),
            nn.Conv2d(64, 128, (HEIGHT // 8, 1), bias=False),
            nn.BatchNorm2d(128),
            nn.ReLU(True),
        ).to(memory_format=torch.channels_last)
        self.lstm = nn.LSTM(128, 64, bidirectional=True)
        self.head = nn.Linear(128, len(CLASSES))

    def logits(self, pictures: Tensor) -> Tensor:
        """[steps, batch, classes]. The path round the LSTM lets the convolutions learn from the first step."""
        columns = self.features(even_out(pictures))[:, :, 0].permute(2, 0, 1)
        return self.head(columns + self.lstm(columns)[0])

    def forward(self, pictures: Tensor) -> Tensor:
        return self.logits(pictures).transpose(0, 1).softmax(2)


def stack(pictures: Sequence[Picture]) -> Tensor:
    """[batch, 1, HEIGHT, width], padded on the right with zeros."""
    width = -(-max(picture.shape[1] for picture in pictures) // WIDTH_MULTIPLE) * WIDTH_MULTIPLE
    batch = torch.zeros(len(pictures), 1, HEIGHT, width)
    for row, picture in zip(batch, pictures, strict=True):
        row[0, :, : picture.shape[1]] = torch.from_numpy(picture)
    return batch


def batches(renderer: Renderer, mix: Mix) -> Iterator[list[tuple[str, Picture]]]:
    """Lines of similar width go together, so that little time is spent on padding."""
    boxes, shares = list(mix), list(mix.values())
    while True:
        texts = [renderer.phrase() for _ in range(8 * BATCH)]
        lines = [(text, renderer.picture(text, renderer.random.choices(boxes, shares)[0])) for text in texts]
        lines.sort(key=lambda line: line[1].shape[1])
        for start in renderer.random.sample(range(0, len(lines), BATCH), k=8):
            yield lines[start : start + BATCH]


def losses(model: Reader, renderer: Renderer, mix: Mix) -> Iterator[Tensor]:
    for lines in batches(renderer, mix):
        texts, pictures = zip(*lines, strict=True)
        scores = model.logits(stack(pictures)).log_softmax(2)
        targets = torch.tensor([CLASSES.index(character) for text in texts for character in text])
        steps, lengths = torch.full((BATCH,), len(scores)), torch.tensor([len(text) for text in texts])
        loss = functional.ctc_loss(scores, targets, steps, lengths, reduction="sum", zero_infinity=True)
        yield loss / len(targets)


@torch.no_grad()
def word_accuracy(model: Reader, renderer: Renderer, box: Box) -> float:
    """The share of words that greedy decoding reads exactly, case included."""
    right = 0
    for _ in range(TEST_WORDS):
        word = renderer.word()
        best = model(stack([renderer.picture(word, box)]))[0].argmax(1).tolist()
        right += "".join(CLASSES[index] for index, _ in itertools.groupby(best)) == word
    return right / TEST_WORDS


def main() -> None:
    parser = common.make_parser(__doc__, "reader.onnx", steps=7500)
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"), help="the folder to search for fonts")
    parser.add_argument("--words", type=Path, default=Path("/usr/share/dict/american-english"), help="a word list")
    args = parser.parse_args()
    common.make_repeatable(args.seed)
    cv2.setNumThreads(1)
    training_words, held_out_words = rendered_text.split_words(args.words)
    fonts = rendered_text.find_fonts(args.fonts, rendered_text.TRAINING_FAMILIES)
    held_out = Renderer(rendered_text.find_fonts(args.fonts, rendered_text.HELD_OUT_FAMILIES), held_out_words, 0)

    model = Reader()
    renderer = Renderer(fonts, training_words, args.seed)
    common.optimise(model, losses(model, renderer, FIRST_MIX), args, rate=3e-3, decay=0.05)
    # A shorter second round, on new pictures and at a lower rate, has a checkpoint of its own.
    checkpoint = args.checkpoint and args.checkpoint.with_name(f"{args.checkpoint.name}.second")
    second = argparse.Namespace(steps=args.steps * 2 // 5, checkpoint=checkpoint)
    renderer = Renderer(fonts, training_words, args.seed + 1)
    common.optimise(model, losses(model, renderer, SECOND_MIX), second, rate=1e-3, decay=0.05)
    inputs, outputs = {"pictures": {0: "batch", 3: "width"}}, {"probabilities": {0: "batch", 1: "steps"}}
    common.export(model, (torch.zeros(1, 3, HEIGHT, 64),), inputs, outputs, args.output)
    args.output.with_name("charset.txt").write_text("".join(f"{character}\n" for character in CHARSET))
    for box in Box:
        print(f"held out, {box.name.lower()} boxes: {word_accuracy(model, held_out, box):.1%} of {TEST_WORDS} words")


if __name__ == "__main__":
    main()
