#!/usr/bin/env python3
"""Time a forward and a backward pass beside PyTorch on the CPU, with the gradients of the input and all the weights.

    test/perf/backward.py --program build/test/perf/perf_backward

The LSTM has 256 inputs and units, a batch of 32 and 50 steps. The convolution is 3x3, from 64 channels to 64, on a
batch of 8 at 56x56. Like PyTorch's, the LSTM keeps a tape from its forward pass; "lstm-rerun" is without keep_tape.
"lead" is PyTorch's time over gyre's.
"""

import argparse
import subprocess
from functools import partial

import torch
from race import Timer, median_ms, report_row, take_turns


def torch_timer(name: str) -> Timer:
    layer = torch.nn.LSTM(256, 256) if name != "conv" else torch.nn.Conv2d(64, 64, 3, padding=1)
    x = torch.rand((50, 32, 256) if name != "conv" else (8, 64, 56, 56), requires_grad=True)
    upstream = torch.rand_like(x)

    def both_passes() -> object:
        y = layer(x)[0] if name != "conv" else layer(x)
        return torch.autograd.grad(y, [x, *layer.parameters()], upstream)

    both_passes()
    return partial(median_ms, both_passes)


def gyre_ms(program: str, name: str, threads: int, seconds: float) -> float:
    return float(subprocess.check_output([program, name, str(threads), str(seconds)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--program", required=True, help="perf_backward")
    parser.add_argument("--layers", nargs="+", choices=["lstm", "lstm-rerun", "conv"], default=["lstm", "conv"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(f"{'milliseconds':<28}{'PyTorch':>13}{'gyre':>13}{'lead':>8}")
    for name in args.layers:
        for threads in args.threads:
            torch.set_num_threads(threads)
            timers: dict[str, Timer | str] = {
                "torch": torch_timer(name),
                "gyre": partial(gyre_ms, args.program, name, threads),
            }
            report_row(f"{name} x{threads}", take_turns(timers, args.rounds, 0.5))


if __name__ == "__main__":
    main()
