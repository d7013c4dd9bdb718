"""Makes pictures of short lines of text that look photographed or scanned."""

import random
import re
import string
from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Picture = NDArray[np.float32]

HEIGHT = 32
CHARSET = string.digits + string.ascii_letters + string.punctuation

# These are in units of the font's size. In most fonts, letters reach about 0.75 above the baseline and 0.22 below it.
BASELINE = 1.4  # From the top of the canvas.
TIGHT_ASCENT = (0.68, 0.9)  # The range of a tight box's reach above the baseline.
TIGHT_DESCENT = (0.07, 0.22)  # The range of its reach below.

# A family is a pattern of file names. No held-out family is a variant or a clone of a training family.
TRAINING_FAMILIES = [
    r"DejaVuSans(Condensed)?\b", r"DejaVuSansMono", r"DejaVuSerif", r"LiberationSans", r"LiberationSerif",
    r"LiberationMono", r"FreeSans", r"FreeSerif", r"FreeMono", r"OpenSans", r"NotoSans-", r"NotoSerif-",
    r"Roboto", r"Lato-(?!Hairline|Thin)", r"Carlito", r"C059", r"P052", r"URWBookman", r"URWGothic", r"NimbusMonoPS",
    r"LinLibertine_R", r"LinBiolinum_R", r"FiraCode", r"Go-(?!Smallcaps)",
]  # fmt: skip
HELD_OUT_FAMILIES = [r"Cabin", r"Cantarell-(?!Thin)", r"Caladea", r"CharisSIL"]


class Box(Enum):
    """How a picture is cut out around its text. A text detector's boxes are of all three kinds."""

    LOOSE = auto()  # With margins, which may show the edges of the neighbouring lines.
    TIGHT = auto()  # Close to the baseline, so that it may cut off the tails of letters such as g.
    FLUSH = auto()  # Touching the ink on all sides, so that an i reaches the bottom edge as a j does in a tight box.


def find_fonts(folder: Path, families: Sequence[str]) -> list[list[Path]]:
    """The files of each family."""
    files = sorted(folder.rglob("*.[ot]tf"))
    fonts = [[file for file in files if re.match(family, file.name)] for family in families]
    missing = [family for family, found in zip(families, fonts, strict=True) if not found]
    if missing:
        raise SystemExit(f"{folder} has no font named {', '.join(missing)}; data/README.md lists the packages")
    return fonts


def split_words(path: Path) -> tuple[list[str], list[str]]:
    """The plain words of a word list: nine in ten for training, the others held out."""
    words = [word for word in path.read_text(encoding="utf-8").split() if word.isascii() and word.isalpha()]
    return [word for index, word in enumerate(words) if index % 10], words[::10]


@cache
def load_font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


class Renderer:
    def __init__(self, fonts: list[list[Path]], words: list[str], seed: int) -> None:
        self.fonts = fonts
        self.words = words
        self.short_words = [word for word in words if len(word) <= 4 and word.islower()]
        self.random = random.Random(seed)
        self.noise = np.random.default_rng(seed)

    def word(self) -> str:
        return self.random.choice(self.words)

    def phrase(self) -> str:
        """One to three words, numbers or strings of symbols, with some capitals and punctuation."""
        count = self.random.choice([1, 1, 1, 2, 2, 3])
        return " ".join(self._token() for _ in range(count))[:18].strip()

    def picture(self, text: str, box: Box) -> Picture:
        """A grey picture, HEIGHT high, with values from -1 to 1."""
        return self._photograph(self._frame(*self._ink(text, box), box))

    def _token(self) -> str:
        pick, kind = self.random, self.random.random()
        if kind < 0.12:
            return "".join(pick.choices(CHARSET, k=pick.randint(1, 6)))
        if kind < 0.2:
            return "".join(pick.choices(string.digits * 3 + ".,:-/%$", k=pick.randint(1, 6)))
        word = pick.choice(self.short_words if kind < 0.45 else self.words)
        word = pick.choices([word, word.capitalize(), word.upper()], [7, 2, 1])[0]
        if pick.random() < 0.25:
            word = pick.choice(
                ["{}.", "{}.", "{},", "{},", "{}:", "{};", "{}!", "{}?", "({})", '"{}"', "{}'s", "{}-"]
            ).format(word)
        return word + self.word() if word.endswith("-") else word

    def _ink(self, text: str, box: Box) -> tuple[Picture, int]:
        """The text's coverage from 0 to 1, cropped to a tight box, the ink or a whole line's height, and its size."""
        size = self.random.choice([13, 16, 21, 28])
        # Upright regular faces are the commonest in print, so the first of two draws yields to a plainer second.
        faces = self.random.choices(self.random.choice(self.fonts), k=2)
        font = load_font(min(faces, key=lambda face: len(re.findall("Bold|Italic|Oblique", face.name))), size)
        canvas = Image.new("L", (size * (len(text) + 2), size * 2))
        ImageDraw.Draw(canvas).text((size // 2, size * BASELINE), text, 255, font, anchor="ls")
        left, top, right, bottom = canvas.getbbox() or (0, 0, size, size)
        if box is Box.TIGHT:
            top = round(size * (BASELINE - self.random.uniform(*TIGHT_ASCENT)))
            bottom = round(size * (BASELINE + self.random.uniform(*TIGHT_DESCENT)))
        elif (box is Box.LOOSE and self.random.random() < 0.6) or bottom - top < size * 0.6:
            top, bottom = min(top, round(size * 0.65)), max(bottom, round(size * 1.6))
        return np.asarray(canvas.crop((left, top, right, bottom)), np.float32) / np.float32(255), size

    def _frame(self, ink: Picture, size: int, box: Box) -> Picture:
        """Adds margins, a stretch, a slant, a tilt and sometimes the edges of the neighbouring lines."""
        uniform = self.random.uniform
        rows, columns = ink.shape
        if box is Box.FLUSH:
            top, bottom, left, right = (size * uniform(-0.05, 0.05) for _ in range(4))
        elif box is Box.TIGHT:
            top, bottom = 0.0, 0.0
            left, right = (size * uniform(-0.04, 0.2) for _ in range(2))
        else:
            top, bottom = (size * uniform(0, 0.65) ** 2 for _ in range(2))
            left, right = (size * uniform(0, 0.8) ** 2 for _ in range(2))
        scale = HEIGHT / (top + rows + bottom)
        stretch = scale * uniform(0.8, 1.2)
        width = max(16, round((left + columns + right) * stretch))
        slant, tilt = uniform(-0.1, 0.1) * scale, uniform(-3, 3) / max(columns, 2 * size)
        warp = np.array(
            [[stretch, slant, left * stretch - slant * rows / 2], [tilt, scale, top * scale - tilt * columns / 2]]
        )
        framed = cv2.warpAffine(ink, warp, (width, HEIGHT))
        for side in (-1, 1):
            if box is Box.LOOSE and self.random.random() < 0.2:
                shift = np.array([[0, 0, uniform(-30, 30)], [0, 0, side * (rows + size * uniform(0.05, 0.3)) * scale]])
                framed = np.maximum(framed, cv2.warpAffine(ink, warp + shift, (width, HEIGHT)))
        return np.asarray(framed, np.float32)

    def _photograph(self, ink: Picture) -> Picture:
        """Adds low resolution, blur, ink spread, uneven light and noise; one picture in eight is light on dark."""
        uniform = self.random.uniform
        width = ink.shape[1]
        shrink = min(1.0, uniform(0.45, 1.2))
        small = cv2.resize(ink, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        small = np.clip(cv2.GaussianBlur(small, (3, 3), uniform(0.1, 0.8) * shrink) * uniform(1, 1.4), 0, 1)
        paper, contrast = uniform(0.35, 1), uniform(0.45, 1)
        light = np.linspace(uniform(0.7, 1.1), uniform(0.7, 1.1), small.shape[1], dtype=np.float32)
        grey = paper * light * (1 - contrast * small)
        grey += self.noise.standard_normal(grey.shape, np.float32) * uniform(0, 0.06) * paper * contrast
        if self.random.random() < 0.125:
            grey = 1 - grey
        return np.asarray(cv2.resize(np.clip(grey, 0, 1), (width, HEIGHT)) * 2 - 1, np.float32)
