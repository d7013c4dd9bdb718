"""What the groups of export_models.py share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Case:
    name: str
    export: Callable[[Path], object]
    input_sets: Sequence[Sequence[Array]]


def values(*shape: int) -> Array:
    """Random, but the same for the same shape."""
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def padded_ids(lengths: Sequence[int], vocabulary: int) -> Array:
    """[batch, longest], with 0 after each sequence's end and nowhere else."""
    ids = np.random.default_rng(lengths).integers(1, vocabulary, (len(lengths), max(lengths)))
    return ids * (np.arange(max(lengths)) < np.array(lengths)[:, None])
