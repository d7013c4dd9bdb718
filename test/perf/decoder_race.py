#!/usr/bin/env python3
"""Time greedy decoding of distilgpt2 with a cache, through gyre's Stream and in ONNX Runtime.

    pip install numpy onnx onnx-ir onnxruntime torch transformers
    test/perf/decoder_race.py --decoder build/test/perf/perf_decoder --models FOLDER

The model is fetched from Hugging Face and exported into FOLDER, unless it is there already: once in float32, and once
with the weights of its products in 4 bits, by ONNX Runtime's quantiser. Times are milliseconds for each token, the
least of the rounds. "lead" is ONNX Runtime's time over gyre's. The exit status is 1 if the two give different tokens,
or if a lead is below --need.
"""

from __future__ import annotations

import argparse
import logging
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

MODEL = "distilbert/distilgpt2"
PROMPT = [464, 2106, 286, 262, 1748, 6140, 287]  # "The history of the city begins in"
FRAMES = ["input_ids", "attention_mask", "position_ids"]


def export(path: Path, with_matmuls: bool) -> None:
    """GPT-2's own layers export as Gemm, which the quantiser leaves alone. `with_matmuls` makes them nn.Linear."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache
    from transformers.pytorch_utils import Conv1D

    model: Any = AutoModelForCausalLM.from_pretrained(MODEL)
    for parent in list(model.modules()) if with_matmuls else []:
        for name, child in parent.named_children():
            if isinstance(child, Conv1D):
                linear = torch.nn.Linear(child.nx, child.nf)
                linear.weight, linear.bias = torch.nn.Parameter(child.weight.T.contiguous()), child.bias
                setattr(parent, name, linear)

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
            cache: Any = DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys[:, :, :0], values[:, :, :0], layer)
                cache.layers[layer].keys, cache.layers[layer].values = keys, values
            logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    config = model.config
    caches = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past = [torch.zeros(1, config.n_head, 2, config.n_embd // config.n_head) for _ in caches]
    frames = [torch.tensor([[1, 2, 3]]), torch.ones(1, 5, dtype=torch.long), torch.tensor([[2, 3, 4]])]
    axes = {name: {0: "batch", 1: "total" if name == "attention_mask" else "tokens"} for name in FRAMES}
    axes |= {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in caches}
    outputs = {"logits": {0: "batch", 1: "tokens"}} | {f"present.{name}": {0: "batch", 2: "total"} for name in caches}
    torch.onnx.export(
        Step().eval(),
        (*frames, *past),
        str(path),
        input_names=list(axes),
        output_names=list(outputs),
        dynamic_axes=axes | outputs,
        opset_version=17,
        dynamo=False,
    )


def prepare(folder: Path, weights: str) -> Path:
    path = folder / f"distilgpt2_{weights}.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part.onnx")
    export(unfinished, with_matmuls=weights == "4-bit")
    if weights == "4-bit":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        logging.disable(logging.WARNING)
        quantizer = MatMulNBitsQuantizer(str(unfinished), block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(unfinished))
    return unfinished.rename(path)


def run_onnxruntime(session: onnxruntime.InferenceSession, count: int) -> tuple[float, list[int]]:
    ports = session.get_inputs()[len(FRAMES) :]
    caches = [np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports]
    names, tokens, fed = FRAMES + [port.name for port in ports], list(PROMPT), 0
    start = time.perf_counter()
    for _ in range(count):
        frames = [np.array([tokens[fed:]]), np.ones((1, len(tokens)), np.int64), np.arange(fed, len(tokens))[None]]
        logits, *caches = session.run(None, dict(zip(names, frames + caches, strict=True)))
        fed = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return 1000 * (time.perf_counter() - start), tokens


def run_gyre(program: str, model: Path, threads: int, count: int) -> tuple[float, list[int]]:
    milliseconds, *tokens = subprocess.check_output([program, model, *map(str, [threads, count, *PROMPT])]).split()
    return float(milliseconds), [int(token) for token in tokens]


def race(program: str, model: Path, threads: int, count: int, rounds: int) -> float:
    """Prints a row and returns gyre's lead, which is 0 if the tokens differ."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    run_onnxruntime(session, 3)
    theirs, ours = [], []
    for _ in range(rounds):
        theirs.append(run_onnxruntime(session, count))
        time.sleep(0.1)  # lets its workers stop spinning
        ours.append(run_gyre(program, model, threads, count))
    (their_time, their_tokens), (our_time, our_tokens) = min(theirs), min(ours)
    agree = their_tokens == our_tokens
    print(
        f"{f'{model.stem} x{threads}':<24}{their_time / count:>13.2f}{our_time / count:>8.2f}"
        f"{their_time / our_time:>8.2f}  {'the same' if agree else 'DIFFERENT'}",
        flush=True,
    )
    return their_time / our_time if agree else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--decoder", required=True, help="the program perf_decoder")
    parser.add_argument("--models", required=True, type=Path, help="the folder for the exports")
    parser.add_argument("--weights", nargs="+", choices=["float32", "4-bit"], default=["float32", "4-bit"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--tokens", type=int, default=900, help="how many to generate, up to 1,017")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--need", type=float, default=0, help="exit 1 if any lead is below this")
    args = parser.parse_args()

    models = [prepare(args.models, weights) for weights in args.weights]
    print(f"{'ms for each token':<24}{'onnxruntime':>13}{'gyre':>8}{'lead':>8}  tokens")
    leads = [
        race(args.decoder, model, threads, args.tokens, args.rounds) for model in models for threads in args.threads
    ]
    return int(min(leads) == 0 or min(leads) < args.need)


if __name__ == "__main__":
    sys.exit(main())
