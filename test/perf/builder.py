"""Writes the benchmarks' ONNX models, with seeded random weights so that nothing is downloaded."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}

Feeds = dict[str, np.ndarray]
Workload = tuple[onnx.ModelProto, Feeds]


class Builder:
    """Collects the nodes, weights and inputs of one graph."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.feeds: Feeds = {}

    def input(self, name: str, *shape: int) -> str:
        self.feeds[name] = self.rng.uniform(-1, 1, shape).astype(np.float32)
        return name

    def constant(self, value: np.ndarray) -> str:
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(value, name))
        return name

    def weight(self, *shape: int, bound: float) -> str:
        return self.constant(self.rng.uniform(-bound, bound, shape).astype(np.float32))

    def ints(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def scalar(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def node(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        names = [f"t{len(self.nodes)}" + "_" * k for k in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0]

    def conv(
        self,
        x: str,
        c_in: int,
        c_out: int,
        k: int,
        stride: int = 1,
        group: int = 1,
        pad: int | None = None,
        gain: float = 1.0,
    ) -> str:
        w = self.weight(c_out, c_in // group, k, k, bound=gain * (6 * group / (c_in * k * k)) ** 0.5)
        return self.node(
            "Conv",
            x,
            w,
            self.weight(c_out, bound=0.1),
            kernel_shape=[k, k],
            group=group,
            strides=[stride] * 2,
            pads=[k // 2 if pad is None else pad] * 4,
        )

    def recurrent(
        self,
        op: str,
        x: str,
        size: int,
        hidden: int,
        directions: int = 1,
        extra: tuple[str, ...] = (),
        outputs: int = 1,
    ) -> str:
        rows, bound = GATES[op] * hidden, hidden**-0.5
        options = {"linear_before_reset": 1} if op == "GRU" else {}
        return self.node(
            op,
            x,
            self.weight(directions, rows, size, bound=bound),
            self.weight(directions, rows, hidden, bound=bound),
            self.weight(directions, 2 * rows, bound=bound),
            *extra,
            outputs=outputs,
            hidden_size=hidden,
            direction="bidirectional" if directions == 2 else "forward",
            **options,
        )

    def merge_directions(self, y: str) -> str:
        swapped = self.node("Transpose", y, perm=[0, 2, 1, 3])
        return self.node("Reshape", swapped, self.constant(np.array([0, 0, -1], np.int64)))

    def linear(self, x: str, size: int, out: int) -> str:
        product = self.node("MatMul", x, self.weight(size, out, bound=size**-0.5))
        return self.node("Add", product, self.weight(out, bound=0.1))

    def layer_norm(self, x: str, size: int) -> str:
        scale = self.constant(self.rng.uniform(0.5, 1.5, size).astype(np.float32))
        return self.node("LayerNormalization", x, scale, self.weight(size, bound=0.1))

    def classifier(self, x: str, channels: int) -> str:
        pooled = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node(
            "Gemm", pooled, self.weight(1000, channels, bound=channels**-0.5), self.weight(1000, bound=0.1), transB=1
        )

    def finish(self, *outputs: str) -> Workload:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in self.feeds.items()
        ]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "workload", inputs, results, self.weights)
        opsets = [helper.make_opsetid("", 17)]
        opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in self.nodes} - {""})]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return onnx.shape_inference.infer_shapes(model, data_prop=True), self.feeds
