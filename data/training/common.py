"""What every training script shares: its options, the optimisation loop and the export to ONNX."""

import argparse
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

DATA_DIR = Path(__file__).resolve().parent.parent
REPORT_EVERY = 100  # Steps.

#: The named, dynamic axes of each input or output, such as {"ids": {0: "steps", 1: "batch"}}.
Axes = Mapping[str, Mapping[int, str]]


def make_parser(description: str | None, output: str, steps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--output", type=Path, default=DATA_DIR / output, help="the ONNX file to write")
    parser.add_argument("--steps", type=int, default=steps, help="optimisation steps")
    parser.add_argument("--seed", type=int, default=0, help="seed of the weights and of the training data")
    parser.add_argument("--checkpoint", type=Path, help="a file that keeps the progress, and from which a run resumes")
    return parser


def make_repeatable(seed: int) -> None:
    """One thread fixes the order of every sum, so a seed always gives the same weights on a given machine."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)


def optimise(model: nn.Module, losses: Iterator[Tensor], args: argparse.Namespace, rate: float, decay: float) -> None:
    """Takes an AdamW step for each loss, and leaves the model in evaluation mode.

    The learning rate climbs to `rate` over the first twentieth of the steps, then falls linearly to zero.
    """
    optimiser = torch.optim.AdamW(model.parameters(), rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    done = 0
    if args.checkpoint and args.checkpoint.exists():
        done, weights, moments = torch.load(args.checkpoint)
        model.load_state_dict(weights)
        optimiser.load_state_dict(moments)
    start, total = time.process_time(), 0.0
    model.train()
    for step, loss in zip(range(done + 1, args.steps + 1), losses, strict=False):
        optimiser.param_groups[0]["lr"] = rate * min(20 * step / args.steps, 1 - (step - 1) / args.steps)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        total += loss.item()
        if step % REPORT_EVERY == 0:
            seconds = time.process_time() - start
            print(f"step {step}/{args.steps}  loss {total / REPORT_EVERY:.4f}  {seconds:.0f} s", flush=True)
            total = 0.0
            if args.checkpoint:
                partial = args.checkpoint.with_suffix(".partial")
                torch.save((step, model.state_dict(), optimiser.state_dict()), partial)
                partial.replace(args.checkpoint)
    model.eval()


def export(model: nn.Module, example: tuple[Tensor, ...], inputs: Axes, outputs: Axes, path: Path) -> None:
    torch.onnx.export(
        model,
        example,
        str(path),
        input_names=list(inputs),
        output_names=list(outputs),
        dynamic_axes={**inputs, **outputs},
        opset_version=17,
        dynamo=False,
    )
    onnx.checker.check_model(str(path))
    print(f"wrote {path} ({path.stat().st_size} bytes)")
