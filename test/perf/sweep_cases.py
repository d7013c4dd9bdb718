"""Random single layers for sweep.py: for each operator, shapes and options of the kinds that real models have."""

from __future__ import annotations

import math
import random
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from builder import Builder, Workload
from onnx import TensorProto, helper

T = TypeVar("T")
Sizes = tuple[int, ...]

CHANNELS = (3, 8, 16, 21, 24, 32, 40, 48, 64, 72, 80, 96, 128, 144, 192, 256, 320, 384, 512, 672, 960, 1024, 2048)
SIDES = (7, 10, 13, 14, 19, 20, 28, 33, 40, 55, 56, 64, 80, 112, 128, 160, 224, 256, 320)
WIDTHS = (64, 80, 128, 192, 256, 312, 384, 512, 768, 1024, 1536, 3072)
TOKENS = (1, 16, 49, 77, 128, 197, 256, 384, 577, 1500)

# Below the first bound a peer's time is mostly Python's. The other two keep a case within a few milliseconds.
FEWEST_ELEMENTS = 40_000
MOST_ELEMENTS = 1_500_000
MOST_MULTIPLIES = 400_000_000


class Draw(Builder):
    """Builds one case, which depends only on its name and the seed, and describes it."""

    def __init__(self, name: str, seed: int) -> None:
        super().__init__()
        number = zlib.crc32(f"{name} {seed}".encode())
        self.rng = np.random.default_rng(number)
        self.random = random.Random(number)
        self.opset = 17
        self.words: list[str] = []

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def sizes(self, *choices: Sequence[int], most: float = MOST_ELEMENTS, square: bool = False) -> Sizes:
        """One size from each list, within the bounds on their product. `square` repeats the last."""
        while True:
            shape = tuple(self.pick(*sizes) for sizes in choices)
            shape += shape[-1:] if square else ()
            if min(FEWEST_ELEMENTS, most / 8) <= math.prod(shape) <= most:
                return shape

    def map_shape(self, most: float = MOST_ELEMENTS, channels: Sequence[int] = CHANNELS) -> Sizes:
        batch, count, height, width = self.sizes((1, 1, 1, 1, 2, 8), channels, SIDES, most=most, square=True)
        return batch, count, self.pick(height, height, height * 3 // 4), width

    def token_shape(self) -> Sizes:
        return self.sizes((1, 1, 4, 32), TOKENS, WIDTHS)

    def any_shape(self, most: float = MOST_ELEMENTS) -> Sizes:
        kind = self.pick("map", "map", "map", "tokens", "tokens", "scores", "boxes", "signal")
        if kind == "map":
            return self.map_shape(most)
        if kind == "tokens":
            return self.sizes((1, 1, 4, 32), TOKENS, WIDTHS, most=most)
        if kind == "scores":
            return self.sizes((1, 4), (4, 8, 12), TOKENS, most=most, square=True)
        if kind == "boxes":
            return self.sizes((1,), (3549, 8400, 25200), (2, 4, 6, 85), most=most)
        return self.sizes((1, 4), (1, 32, 80, 256, 512), (100, 301, 1000, 3000, 16000), most=most)

    def feed(self, value: np.ndarray) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = value
        self.words.append(("" if value.dtype == np.float32 else str(value.dtype)) + str(list(value.shape)))
        return name

    def floats(self, shape: Sizes, low: float = -1) -> str:
        return self.feed(low + (1 - low) * self.rng.random(shape, np.float32))

    def activations(self, shape: Sizes) -> str:
        """An input, or for some maps the result of a cheap convolution, which each engine lays out in its own way."""
        if len(shape) != 4 or not self.chance(0.35):
            return self.floats(shape)
        # The sums are exact, so that all engines rank and compare them alike.
        source = self.feed((self.rng.integers(-256, 256, (shape[0], 8, *shape[2:])) / 256).astype(np.float32))
        weights = (self.rng.integers(-64, 64, (shape[1], 8, 1, 1)) / 128).astype(np.float32)
        self.words[-1] = f"{list(shape)} from a Conv"
        return self.node("Conv", source, self.constant(weights))

    def integers(self, values: Any, label: str = "") -> str:
        if label:
            self.words.append(f"{label}={values}")
        return self.constant(np.array(values, np.int64))

    def layer(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> None:
        """Adds the node that the case is about, which gives the model's outputs."""
        self.words += [f"{name}={value}" for name, value in attributes.items()]
        self.node(op, *inputs, outputs=outputs, **attributes)

    def workload(self) -> Workload:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "case", inputs, results, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)
        return onnx.shape_inference.infer_shapes(model), self.feeds

    def description(self) -> str:
        return " ".join(self.words).replace(", ", ",").replace("'", "")


def convolution(d: Draw, op: str) -> None:
    transposed = op == "ConvTranspose"
    while True:
        rank = d.pick(1, 2, 2, 2, 2, 2, 2, 3)
        if rank == 1:
            shape = d.sizes((1,), (1, 32, 64, 80, 256, 512), (100, 301, 1000, 3000, 16000, 48000))
            kernel = [d.pick(1, 3, 5, 7, 10, 16, 31)]
        elif rank == 2:
            shape = d.map_shape(channels=(1, *CHANNELS))
            kernel = d.pick(*([k, k] for k in (1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 13)), [1, 7], [7, 1], [1, 3])
        else:
            shape = d.sizes((1,), (1, 3, 16, 32, 64), (4, 8, 16, 32), (14, 28, 32, 56), square=True)
            kernel = d.pick([3, 3, 3], [1, 3, 3], [3, 1, 1], [2, 2, 2])
        channels = shape[1]
        group = d.pick(1, 1, 1, 1, channels, channels, 2, 8, 32)
        filters = channels * d.pick(1, 1, 1, 2) if group == channels > 1 else d.pick(1, 2, *CHANNELS)
        stride = d.pick(2, 2, 2, 4, 1) if transposed else d.pick(1, 1, 1, 2, 2, max(kernel))
        dilation = d.pick(1, 1, 1, 1, 2, 4, 12) if stride == 1 and max(kernel) in (3, 5, 7) else 1
        positions = math.prod(shape) / channels * (stride**rank if transposed else stride**-rank)
        products = positions / (stride**rank if transposed else 1) * filters * channels / group * math.prod(kernel)
        fits = products <= MOST_MULTIPLIES and positions * filters <= 2 * MOST_ELEMENTS
        covers = stride <= max(kernel) if transposed else all(k <= n for k, n in zip(kernel, shape[2:], strict=True))
        if fits and covers and channels % group == filters % group == 0:
            break
    pads = [max(k - stride, 0) // 2 if transposed else 0 if k == stride else (k - 1) * dilation // 2 for k in kernel]
    leading = (channels, filters // group) if transposed else (filters, channels // group)
    weights = d.weight(*leading, *kernel, bound=(3 * group / channels / math.prod(kernel)) ** 0.5)
    x = d.activations(shape)
    d.words.append(f"filters={filters}")
    options: dict[str, Any] = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": pads * 2}
    d.layer(op, x, weights, d.weight(filters, bound=0.1), kernel_shape=kernel, group=group, **options)


def pooling(d: Draw, op: str) -> None:
    shape = d.map_shape() if d.chance(0.85) else d.sizes((1, 4), (32, 80, 256), (301, 1000, 16000))
    rank = len(shape) - 2
    size, stride = d.pick((2, 2), (3, 2), (3, 2), (3, 1), (2, 1), (4, 4), (5, 1), (5, 3), (7, 7), (9, 1), (13, 1))
    size = min(size, *shape[2:])
    pad = 0 if size <= stride else d.pick(0, (size - 1) // 2, (size - 1) // 2)
    options = {"count_include_pad": d.pick(0, 1)} if op == "AveragePool" else {}
    d.layer(
        op, d.activations(shape), kernel_shape=[size] * rank, strides=[stride] * rank, pads=[pad] * 2 * rank, **options
    )


def resize(d: Draw, op: str) -> None:
    scale = d.pick(2, 2, 2, 4, 8, 0.5, 1.5, 0.7)
    shape = d.map_shape(MOST_ELEMENTS / max(scale, 1) ** 2)
    mode = d.pick("nearest", "nearest", "linear", "linear", "linear", "cubic")
    options: dict[str, Any] = {"nearest_mode": "floor"} if mode == "nearest" else {}
    coordinates = "asymmetric" if mode == "nearest" else d.pick("half_pixel", "align_corners", "pytorch_half_pixel")
    x = d.activations(shape)
    sizes = d.integers([*shape[:2], *(int(side * scale) for side in shape[2:])], "sizes")
    d.layer(op, x, "", "", sizes, mode=mode, coordinate_transformation_mode=coordinates, **options)


def grid_sample(d: Draw, op: str) -> None:
    shape = d.map_shape(MOST_ELEMENTS / 2)
    x, grid = d.activations(shape), d.floats((shape[0], *shape[2:], 2))
    d.layer(op, x, grid, align_corners=d.pick(0, 1), padding_mode=d.pick("zeros", "border"))


def product(d: Draw, op: str) -> None:
    if op == "MatMul" and d.chance(0.4):
        heads, tokens, depth = d.pick(4, 8, 12), d.pick(*TOKENS[1:7]), d.pick(32, 40, 64, 128)
        rows = d.pick(tokens, tokens, 1)
        inner, columns = d.pick((depth, tokens), (tokens, depth))
        return d.layer(op, d.floats((1, heads, rows, inner)), d.floats((1, heads, inner, columns)))
    while True:
        rows, depth, columns = d.pick(1, 2, 4, 8, *TOKENS), d.pick(*WIDTHS), d.pick(2, 10, 37, 1000, *WIDTHS)
        if 200_000 <= rows * depth * columns <= MOST_MULTIPLIES and depth * columns <= 2 * MOST_ELEMENTS:
            break
    x = d.floats((rows, depth))
    d.words.append(f"columns={columns}")
    if op == "MatMul":
        return d.layer(op, x, d.weight(depth, columns, bound=0.1))
    d.layer(op, x, d.weight(columns, depth, bound=0.1), d.weight(columns, bound=0.1), transB=1)


def broadcast_shape(d: Draw, shape: Sizes) -> Sizes:
    """The same shape, a scalar's, or one that keeps or lacks a single axis."""
    axis = d.pick(1, len(shape) - 1)
    kept = tuple(size if k == axis else 1 for k, size in enumerate(shape))
    lacking = tuple(1 if k == axis else size for k, size in enumerate(shape))
    return d.pick(shape, shape, (1,), kept, kept, lacking)


def binary(d: Draw, op: str) -> None:
    shape = d.any_shape()
    d.layer(op, d.activations(shape), d.floats(broadcast_shape(d, shape), low=0.5 if op == "Div" else -1))


def unary(d: Draw, op: str) -> None:
    shape = d.any_shape()
    d.layer(op, d.floats(shape, low=0.01) if op in ("Sqrt", "Log") else d.activations(shape))


def power(d: Draw, op: str) -> None:
    x, exponent = d.floats(d.any_shape(), low=0.01), d.pick(2, 2, 3, 0.5, -0.5, 0.3, 1.5)
    d.words.append(f"exponent={exponent}")
    d.layer(op, x, d.scalar(exponent))


def clip(d: Draw, op: str) -> None:
    d.layer(op, d.activations(d.any_shape()), d.scalar(0), d.scalar(0.6))


def prelu(d: Draw, op: str) -> None:
    shape = d.map_shape()
    d.layer(op, d.activations(shape), d.weight(shape[1], 1, 1, bound=0.3))


def where(d: Draw, op: str) -> None:
    shape = d.any_shape()
    x = d.activations(shape)
    computed = d.chance(0.4)
    mask = d.node("Greater", x, d.scalar(0)) if computed else d.feed(d.rng.random(broadcast_shape(d, shape)) < 0.5)
    other = d.scalar(-100) if d.chance(0.6) else d.floats(shape)
    d.layer(op, mask, *d.pick((x, other), (other, x)))


def cast(d: Draw, op: str) -> None:
    source, target = d.pick(
        (np.uint8, TensorProto.FLOAT),
        (np.bool_, TensorProto.FLOAT),
        (np.int64, TensorProto.FLOAT),
        (np.int32, TensorProto.FLOAT),
        (np.int64, TensorProto.INT32),
        (np.int64, TensorProto.BOOL),
        (np.float32, TensorProto.INT64),
        (np.float32, TensorProto.INT32),
        (np.float32, TensorProto.UINT8),
        (np.float32, TensorProto.BOOL),
    )
    d.layer(op, d.feed(d.rng.integers(0, 4, d.any_shape()).astype(source)), to=target)


def along_axis(d: Draw, op: str) -> None:
    shape = d.any_shape()
    d.layer(op, d.activations(shape), axis=d.pick(1, -1, -1))


def layer_norm(d: Draw, op: str) -> None:
    shape = d.token_shape()
    d.layer(op, d.floats(shape), d.weight(shape[-1], bound=1), d.weight(shape[-1], bound=1))


def channel_norm(d: Draw, op: str) -> None:
    if op == "GroupNormalization":
        d.opset = 21
        shape, options = d.map_shape(channels=[c for c in CHANNELS if c % 32 == 0]), {"num_groups": d.pick(1, 8, 32)}
    else:
        shape, options = d.map_shape() if d.chance(0.8) else d.sizes((1, 4), CHANNELS, (100, 1000, 16000)), {}
    parameters = [d.weight(shape[1], bound=1) for _ in range(3 if op == "BatchNormalization" else 2)]
    if op == "BatchNormalization":
        parameters.append(d.constant(d.rng.uniform(0.5, 2, shape[1]).astype(np.float32)))
    d.layer(op, d.activations(shape), *parameters, **options)


def local_response(d: Draw, op: str) -> None:
    d.layer(op, d.activations(d.map_shape()), size=d.pick(3, 5, 5, 9), alpha=0.01, beta=d.pick(0.75, 0.75, 0.5, 0.6))


def on_map(d: Draw, op: str) -> None:
    d.layer(op, d.activations(d.map_shape()))


def reduction(d: Draw, op: str) -> None:
    shape = d.any_shape()
    axes = d.pick([-1], [-1], [1], [-2], list(range(2, len(shape))), list(range(1, len(shape))))
    x = d.activations(shape)
    d.opset = 18
    d.layer(op, x, d.integers(axes, "axes"), keepdims=d.pick(0, 1))


def top_k(d: Draw, op: str) -> None:
    shape = d.pick(d.sizes((1, 1, 4, 80), (1000, 8400, 32000, 151936, 672000)), d.any_shape(MOST_ELEMENTS / 2))
    axis = d.pick(1, -1, -1)
    count = min(d.pick(1, 2, 5, 20, 50, 100, 300, 1000), shape[axis])
    # No two values are equal, so that all engines give the same positions.
    x = d.feed((d.rng.permutation(math.prod(shape)) / 1024).astype(np.float32).reshape(shape))
    d.layer(op, x, d.integers([count], "k"), outputs=2, axis=axis, largest=d.pick(1, 1, 0))


def running_sum(d: Draw, op: str) -> None:
    shape = d.any_shape()
    x = d.feed(d.rng.integers(0, 2, shape)) if d.chance(0.2) else d.activations(shape)
    d.layer(op, x, d.integers(d.pick(1, -1, -2), "axis"), exclusive=d.pick(0, 0, 0, 1), reverse=d.pick(0, 0, 0, 1))


def concat(d: Draw, op: str) -> None:
    count = d.pick(2, 2, 3, 4)
    shape = d.any_shape(MOST_ELEMENTS / count)
    d.layer(op, *(d.activations(shape) for _ in range(count)), axis=d.pick(1, 1, -1))


def long_axis(d: Draw, shape: Sizes) -> int:
    return d.pick(*(axis for axis in range(1, len(shape)) if shape[axis] > 1))


def split(d: Draw, op: str) -> None:
    shape = d.any_shape()
    axis = long_axis(d, shape)
    count = min(d.pick(2, 2, 3, 4), shape[axis])
    parts = [(shape[axis] + k) // count for k in range(count)]
    d.layer(op, d.activations(shape), d.integers(parts, "split"), outputs=count, axis=axis)


def slicing(d: Draw, op: str) -> None:
    shape = d.any_shape()
    axis = long_axis(d, shape)
    size = shape[axis]
    start, end, step = d.pick((0, size // 2, 1), (1, size, 1), (size // 2, size, 1), (1, size, 2), (-1, -size - 1, -1))
    x = d.activations(shape)
    bounds = {"starts": start, "ends": end, "axes": axis, "steps": step}
    d.layer(op, x, *(d.integers([value], name) for name, value in bounds.items()))


def transpose(d: Draw, op: str) -> None:
    shape = d.any_shape()
    orders = [[0, 2, 1], [1, 0, 2], [2, 0, 1]]
    if len(shape) == 4:
        orders = [[0, 2, 3, 1], [0, 3, 1, 2], [0, 2, 1, 3], [0, 1, 3, 2]]
    x = d.feed(d.rng.integers(0, 256, shape, np.uint8)) if d.chance(0.1) else d.activations(shape)
    d.layer(op, x, perm=d.pick(*orders))


def pad(d: Draw, op: str) -> None:
    shape = d.any_shape()
    before, after = (min(width, min(shape[2:]) - 1) for width in d.pick((1, 1), (0, 1), (2, 2), (3, 3), (6, 0)))
    spatial = len(shape) - 2
    x = d.activations(shape)
    pads = d.integers([0, 0, *[before] * spatial, 0, 0, *[after] * spatial], "pads")
    d.layer(op, x, pads, mode=d.pick("constant", "constant", "reflect", "reflect", "edge"))


def gather(d: Draw, op: str) -> None:
    if d.chance(0.3):
        *tokens, width = d.token_shape()
        d.words.append(f"table=[2000, {width}]")
        return d.layer(op, d.weight(2000, width, bound=1), d.feed(d.rng.integers(0, 2000, tokens)))
    shape = d.any_shape()
    axis = long_axis(d, shape)
    count = d.pick((), (max(shape[axis] // 4, 1),), (shape[axis],))
    d.layer(op, d.activations(shape), d.feed(np.array(d.rng.integers(0, shape[axis], count))), axis=axis)


def gather_elements(d: Draw, op: str) -> None:
    shape = d.any_shape()
    axis = long_axis(d, shape)
    taken = tuple(min(size, d.pick(1, 100, 300)) if k == axis else size for k, size in enumerate(shape))
    d.layer(op, d.activations(shape), d.feed(d.rng.integers(0, shape[axis], taken)), axis=axis)


def by_coordinates(d: Draw, op: str) -> None:
    shape = d.any_shape()
    depth = d.pick(2, len(shape) - 1, len(shape))
    places = math.prod(shape[:depth])
    chosen = d.rng.choice(places, max(places // d.pick(2, 8), 1), replace=False)
    x, indices = d.floats(shape), d.feed(np.stack(np.unravel_index(np.sort(chosen), shape[:depth]), -1))
    d.layer(op, x, indices, *([d.floats((len(chosen), *shape[depth:]))] if op == "ScatterND" else []))


def repeat(d: Draw, op: str) -> None:
    shape = d.any_shape()
    axis = long_axis(d, shape)
    if op == "Expand":
        return d.layer(op, d.floats((*shape[:axis], 1, *shape[axis + 1 :])), d.integers(list(shape), "shape"))
    times = min(d.pick(2, 4, 16), shape[axis])
    x = d.activations((*shape[:axis], shape[axis] // times, *shape[axis + 1 :]))
    d.layer(op, x, d.integers([times if k == axis else 1 for k in range(len(shape))], "repeats"))


def depth_to_space(d: Draw, op: str) -> None:
    block = d.pick(2, 2, 3, 4)
    shape = d.map_shape(channels=[channels * block * block for channels in (1, 3, 16, 64)])
    d.layer(op, d.activations(shape), blocksize=block, mode=d.pick("CRD", "CRD", "DCR"))


def recurrent(d: Draw, op: str) -> None:
    steps, batch, size, hidden = d.pick(1, 10, 32), d.pick(1, 1, 4, 16), d.pick(40, 128, 300), d.pick(48, 128, 200, 256)
    directions = d.pick(1, 1, 2)
    d.recurrent(op, d.floats((steps, batch, size)), size, hidden, directions)
    d.words.append(f"hidden={hidden} directions={directions}")


def quantize(d: Draw, op: str) -> None:
    shape, zero = d.any_shape(), d.pick(np.array(128, np.uint8), np.array(0, np.int8))
    x = d.floats(shape) if op == "QuantizeLinear" else d.feed(d.rng.integers(0, 128, shape).astype(zero.dtype))
    d.layer(op, x, d.scalar(1 / 128), d.constant(zero))


FAMILIES: dict[Callable[[Draw, str], None], str] = {
    convolution: "Conv ConvTranspose",
    pooling: "MaxPool AveragePool",
    on_map: "GlobalAveragePool",
    resize: "Resize",
    grid_sample: "GridSample",
    product: "MatMul Gemm",
    recurrent: "LSTM GRU",
    binary: "Add Sub Mul Div Max Greater",
    unary: "Relu LeakyRelu Sigmoid HardSwish Tanh Erf Exp Log Sqrt",
    power: "Pow",
    clip: "Clip",
    prelu: "PRelu",
    where: "Where",
    cast: "Cast",
    quantize: "QuantizeLinear DequantizeLinear",
    along_axis: "Softmax LogSoftmax ArgMax",
    layer_norm: "LayerNormalization",
    channel_norm: "BatchNormalization InstanceNormalization GroupNormalization",
    local_response: "LRN",
    reduction: "ReduceMean ReduceSum ReduceMax ReduceL2",
    top_k: "TopK",
    running_sum: "CumSum",
    concat: "Concat",
    split: "Split",
    slicing: "Slice",
    transpose: "Transpose",
    pad: "Pad",
    gather: "Gather",
    gather_elements: "GatherElements",
    by_coordinates: "GatherND ScatterND",
    repeat: "Expand Tile",
    depth_to_space: "DepthToSpace",
}
OPERATORS = {op: family for family, names in FAMILIES.items() for op in names.split()}


def draw_case(name: str, seed: int) -> tuple[Workload, str]:
    """The model and inputs of a case such as "Pad-3", and a description of them."""
    draw, op = Draw(name, seed), name.partition("-")[0]
    OPERATORS[op](draw, op)
    return draw.workload(), draw.description()
