"""Trains the convolutional and recurrent model with which gyre-track follows a ball through occlusion."""

from collections.abc import Iterator

import common
import torch
from ball_clips import SIDE, BallClips
from torch import Tensor, nn

MAPS = 4
HIDDEN = 128
BATCH = 24
WINDOW = 40
CLIP_FRAMES = 120
TEST_CLIPS = 200


class Tracker(nn.Module):
    """Maps a frame [batch, 3, SIDE, SIDE] and a state [1, batch, HIDDEN] to a centre [batch, 2] and the next state."""

    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(True), nn.Conv2d(16, MAPS, 1))
        cells = torch.linspace(-1, 1, SIDE // 2)
        self.cell_positions = torch.cartesian_prod(cells, cells)
        self.mix = nn.Sequential(nn.Linear(3 * MAPS, 64), nn.ReLU(True))
        self.gru = nn.GRU(64, HIDDEN)
        self.head = nn.Linear(HIDDEN, 2)

    def look(self, frames: Tensor) -> Tensor:
        """Describes each frame by where each map peaks, and how strongly."""
        maps = 4 * self.maps(frames).flatten(2)
        peaks = torch.cat([maps.softmax(2) @ self.cell_positions, (maps.amax(2, keepdim=True) / 8).tanh()], 2)
        return self.mix(3 * peaks.flatten(1))

    def follow(self, sights: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        memory, next_state = self.gru(sights, state)
        return 0.5 + self.head(memory) / 2, next_state

    def forward(self, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        centres, state = self.follow(self.look(frame)[None], state)
        return centres[0], state


def errors(model: Tracker, clip_count: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For each window of some new clips, the mean distance to the ball with the state carried, and with it reset."""
    clips, state = BallClips(clip_count), None
    for times in torch.arange(CLIP_FRAMES).split(WINDOW):
        truth = clips.centres(times)
        sights = model.look(clips.frames(truth).flatten(0, 1))
        carried, state = model.follow(sights.unflatten(0, truth.shape[:2]), state)
        reset, _ = model.follow(sights[None], None)
        yield (carried - truth).norm(dim=2).mean(), (reset.view_as(truth) - truth).norm(dim=2).mean()
        state = state.detach()


def losses(model: Tracker) -> Iterator[Tensor]:
    """The model also learns to answer from one frame, so that resetting it is a fair comparison."""
    while True:
        for carried, reset in errors(model, BATCH):
            yield carried + 0.2 * reset


def main() -> None:
    args = common.make_parser(__doc__, "tracker.onnx", steps=2200).parse_args()
    common.make_repeatable(args.seed)
    model = Tracker()
    common.optimise(model, losses(model), args, rate=6e-3, decay=0.01)
    example = (torch.zeros(1, 3, SIDE, SIDE), torch.zeros(1, 1, HIDDEN))
    inputs = {"frame": {0: "batch"}, "state": {1: "batch"}}
    outputs = {"centre": {0: "batch"}, "state_out": {1: "batch"}}
    common.export(model, example, inputs, outputs, args.output)

    torch.manual_seed(args.seed + 1)
    with torch.no_grad():
        carried, reset = torch.tensor(list(errors(model, TEST_CLIPS))).mean(0).tolist()
    print(f"held out: mean error {carried:.2%} of the side with state, {reset:.2%} reset at each frame")


if __name__ == "__main__":
    main()
