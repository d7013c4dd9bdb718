"""A Simple Recurrent Unit for PyTorch that exports as one node, the SRU operator of the ONNX domain ai.gyre.

Copy this file, use `SRU` in a model, and call `torch.onnx.export(..., dynamo=False)`. The exporter gives a custom
domain version 1, which is the one that gyre reads.
"""

from typing import Any

import torch
from torch import Tensor, nn


def recur(x: Tensor, weight: Tensor, bias: Tensor, c: Tensor, peephole: Tensor) -> tuple[Tensor, Tensor]:
    """What the operator computes with its default attributes: forwards, time first, interleaved weights, tanh."""
    candidate, forget, reset = (x @ weight).unflatten(2, (-1, 3)).permute(3, 0, 1, 2).contiguous()
    (forget_bias, reset_bias), (forget_peephole, reset_peephole) = bias.chunk(2), peephole.chunk(2)
    cells = [c[0]]
    for candidate_now, forget_now in zip(candidate, forget + forget_bias, strict=True):
        cells.append(candidate_now.lerp(cells[-1], forget_now.addcmul(forget_peephole, cells[-1]).sigmoid()))
    history = torch.stack(cells)
    gate = (reset + reset_bias).addcmul(reset_peephole, history[:-1]).sigmoid()
    return x.lerp(history[1:].tanh(), gate), history[-1:]


class ExportedSRU(torch.autograd.Function):
    """Stands in for `recur` during export, so that the graph gets one node and not an unrolled loop."""

    @staticmethod
    def forward(_: Any, x: Tensor, weight: Tensor, bias: Tensor, c: Tensor, peephole: Tensor) -> tuple[Tensor, Tensor]:
        return recur(x, weight, bias, c, peephole)

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, bias: Any, c: Any, peephole: Any) -> tuple[Any, Any]:
        no_lengths = graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())  # Becomes an empty name.
        y, last_c = graph.op("ai.gyre::SRU", x, weight, bias, no_lengths, c, peephole, outputs=2)
        return y.setType(x.type()), last_c.setType(c.type())


class SRU(nn.Module):
    """Maps x [steps, batch, units] and the cell c [1, batch, units] to y and the last cell, of the same shapes."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(units, 3 * units) / units**0.5)
        self.bias = nn.Parameter(torch.zeros(2 * units))
        self.peephole = nn.Parameter(torch.randn(2 * units) / 2)

    def forward(self, x: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        run = ExportedSRU.apply if torch.onnx.is_in_onnx_export() else recur
        return run(x, self.weight, self.bias, c, self.peephole)
