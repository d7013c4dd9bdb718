"""Makes clips of an orange ball that bounces round a square and passes behind two bars.

samples/track/ball_clip.cpp draws the same kind of clip. Lengths are fractions of the side; colours are BGR, 0 to 1.
"""

import math

import torch
from torch import Tensor

SIDE = 32  # Pixels.


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def colours(low: list[float], high: list[float], count: int) -> Tensor:
    return torch.tensor(low).lerp(torch.tensor(high), torch.rand(count, 3))[:, :, None, None]


def coverage(depth: Tensor) -> Tensor:
    """How much of a pixel a shape covers, given how far inside the shape the pixel's centre is."""
    return (depth * SIDE + 0.5).clamp_(0, 1)


class BallClips:
    """A batch of endless clips."""

    def __init__(self, count: int) -> None:
        self.pixels = (torch.arange(SIDE) + 0.5) / SIDE
        self.radius = uniform(0.05, 0.07, count, 1)
        self.start = uniform(0.1, 0.9, count, 2)
        angle = uniform(0, 2 * math.pi, count)
        self.velocity = uniform(0.015, 0.035, count, 1) * torch.stack([angle.cos(), angle.sin()], 1)
        self.ball_colour = colours([0, 0.35, 0.85], [0.25, 0.65, 1], count)

        # One upright bar and one level bar, which make a cross.
        centre, half_width = uniform(0.3, 0.7, count, 2, 1), uniform(0.09, 0.17, count, 2, 1)
        upright, level = coverage(half_width - (self.pixels - centre).abs()).unbind(1)
        self.open = (1 - upright[:, None, :]) * (1 - level[:, :, None])
        floor, bars = colours([0.0] * 3, [0.45] * 3, count), colours([0.4, 0.3, 0.2], [0.9, 0.8, 0.6], count)
        self.scenery = bars.lerp(floor, self.open[:, None])

    def centres(self, times: Tensor) -> Tensor:
        """[frames, clips, 2]: a straight line, folded at the walls."""
        span = 1 - 2 * self.radius
        travelled = self.start + times[:, None, None] * self.velocity - self.radius
        return self.radius + span - (travelled % (2 * span) - span).abs()

    def frames(self, centres: Tensor) -> Tensor:
        """[frames, clips, 3, SIDE, SIDE]"""
        across, down = (self.pixels - centres[..., None]).square().unbind(2)
        distance = (across[:, :, None, :] + down[:, :, :, None]).sqrt_()
        ball = coverage(self.radius[:, :, None] - distance) * self.open
        noise = 0.01 * torch.randn(len(centres), 1, 3, SIDE, SIDE)
        return self.scenery.lerp(self.ball_colour, ball[:, :, None]).add_(noise)
