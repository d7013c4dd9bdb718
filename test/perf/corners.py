"""Single layers of real models that lie off the usual path, where an engine may fall off a cliff."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from builder import Builder, Workload

Sizes = tuple[int, ...]


def single(shape: Sizes, layer: Callable[[Builder, str], str]) -> Callable[[], Workload]:
    def build() -> Workload:
        b = Builder()
        return b.finish(layer(b, b.input("x", *shape)))

    return build


def conv(
    shape: Sizes, filters: int, kernel: Sizes, op: str = "Conv", group: int = 1, **attributes: Any
) -> Callable[[], Workload]:
    channels = shape[1]
    leading = (filters, channels // group) if op == "Conv" else (channels, filters // group)
    bound = (3 * group / channels / math.prod(kernel)) ** 0.5
    return single(
        shape,
        lambda b, x: b.node(
            "Relu",
            b.node(
                op, x, b.weight(*leading, *kernel, bound=bound), b.weight(filters, bound=0.1), group=group, **attributes
            ),
        ),
    )


def dilated_head() -> Workload:
    """DeepLab's parallel dilated convolutions, on a map so small that most of their taps lie in the padding."""
    b = Builder()
    x = b.input("x", 1, 960, 20, 20)
    branches = [
        b.node("Relu", b.node("Conv", x, b.weight(256, 960, 3, 3, bound=0.03), dilations=[rate] * 2, pads=[rate] * 4))
        for rate in (12, 24, 36)
    ]
    return b.finish(b.conv(b.node("Concat", *branches, axis=1), 768, 256, 1))


CORNERS: dict[str, Callable[[], Workload]] = {
    "dilated-head": dilated_head,
    "dilated-2": conv((1, 256, 28, 28), 256, (3, 3), pads=[2] * 4, dilations=[2, 2]),
    "depthwise-7": conv((1, 192, 28, 28), 192, (7, 7), group=192, pads=[3] * 4),
    "depthwise-31": conv((1, 128, 14, 14), 128, (31, 31), group=128, pads=[15] * 4),
    "depthwise-dilated": conv((1, 256, 33, 33), 256, (3, 3), group=256, pads=[12] * 4, dilations=[12, 12]),
    "depthwise-up": conv((1, 64, 64, 64), 64, (4, 4), "ConvTranspose", 64, strides=[2, 2], pads=[1] * 4),
    "waveform": conv((1, 1, 32000), 512, (10,), strides=[5]),
    "instance-norm": single(
        (1, 64, 128, 128), lambda b, x: b.node("InstanceNormalization", x, b.weight(64, bound=1), b.weight(64, bound=1))
    ),
    "argmax-classes": single((1, 21, 256, 256), lambda b, x: b.node("Cast", b.node("ArgMax", x, axis=1), to=1)),
    "top-300": single((1, 672000), lambda b, x: b.node("TopK", x, b.ints(300), outputs=2)),
    "max-pool-13": single((1, 256, 20, 20), lambda b, x: b.node("MaxPool", x, kernel_shape=[13, 13], pads=[6] * 4)),
    "running-sum": single((64, 20000), lambda b, x: b.node("CumSum", x, b.constant(np.array(1)))),
    "reflect": single((1, 64, 128, 128), lambda b, x: b.node("Pad", x, b.ints(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect")),
    "lrn": single((1, 96, 55, 55), lambda b, x: b.node("LRN", x, size=5)),
    "masked-fill": single(
        (12, 256, 256), lambda b, x: b.node("Where", b.node("Greater", x, b.scalar(0)), x, b.scalar(-1))
    ),
}
