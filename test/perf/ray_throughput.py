#!/usr/bin/env python3
"""Measure the throughput of one and two Ray workers, of one CPU each, beside a plain loop on one thread.

    pip install ".[ray]" onnx
    scripts/on-loopback test/perf/ray_throughput.py

The rows are pictures for ResNet-18, and the frames those of 32 streams of an LSTM of 1,024 units. Each figure leaves
out the time to the first result, in which Ray starts its workers, and the results are checked against the loop's.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import ray
from workloads import SUITES, Recurrent

import gyre
from gyre.ray import Predictor, StreamPool

ROWS, BATCH = 800, 16
STREAMS, STEPS, UNITS = 32, 300, 1024


def measure(batches: Iterable[Any]) -> tuple[float, np.ndarray]:
    """Gives the items a second in the last three quarters of the batches, and all the items."""
    arrivals = [(time.perf_counter(), batch) for batch in batches]
    start, *later = arrivals[len(arrivals) // 4 :]
    rate = sum(len(batch) for _, batch in later) / (later[-1][0] - start[0])
    return rate, np.concatenate([batch for _, batch in arrivals])


def report(label: str, runs: list[Iterable[Any]]) -> None:
    """The first run is the plain loop."""
    rates, results = zip(*map(measure, runs), strict=True)
    for result in results[1:]:
        np.testing.assert_allclose(np.sort(result, 0), np.sort(results[0], 0), rtol=1e-3, atol=1e-4)
    print(f"{label:<20}{''.join(f'{rate:>14.0f}' for rate in rates)}", flush=True)


def pictures(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {"x": np.broadcast_to(np.float32(batch["id"] / ROWS).reshape(-1, 1, 1, 1), (len(batch["id"]), 3, 224, 224))}


class PicturePredictor(Predictor):
    """Makes its own pictures, as a worker that decodes files would."""

    def __call__(self, batch: Any) -> dict[str, np.ndarray]:
        return super().__call__(pictures(batch))


def rows_in_a_loop(net: gyre.Net) -> Iterator[Any]:
    for first in range(0, ROWS, BATCH):
        batch = pictures({"id": np.arange(first, first + BATCH)})["x"]
        yield [net.run({"x": picture[None]})[net.outputs()[0].name][0] for picture in batch]


def rows_on_ray(net: gyre.Net, workers: int) -> Iterator[Any]:
    dataset = ray.data.range(ROWS, override_num_blocks=ROWS // BATCH).materialize()
    compute = ray.data.ActorPoolStrategy(size=workers)
    dataset = dataset.map_batches(PicturePredictor, fn_constructor_args=[ray.put(net)], num_cpus=1, compute=compute)
    return (batch[net.outputs()[0].name] for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0))


def frames_in_a_loop(net: gyre.Net, frames: np.ndarray) -> Iterator[Any]:
    streams = [net.openStream() for _ in range(STREAMS)]
    for row in frames:
        yield gyre.stepTogether(streams, list(row))


def frames_on_ray(net: gyre.Net, frames: np.ndarray, workers: int) -> Iterator[Any]:
    with StreamPool(net, workers) as pool:
        streams = [pool.open() for _ in range(STREAMS)]
        for row in frames:
            futures = [stream.submit(frame) for stream, frame in zip(streams, row, strict=True)]
            yield [future.result() for future in futures]


def load(proto: Any) -> gyre.Net:
    net = gyre.readNetFromONNX(proto.SerializeToString())
    net.setNumThreads(1)
    return net


def main() -> None:
    ray.init(address="local", num_cpus=2, include_dashboard=False, logging_level="error", log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    print(f"{'':<20}{'plain loop':>14}{'one worker':>14}{'two workers':>14}")

    lstm = Recurrent("LSTM", 1, 1, UNITS, UNITS)()[0]
    for port in (*lstm.graph.input, *lstm.graph.output):
        port.type.tensor_type.ClearField("shape")
    for size in ("steps", "batch"):
        lstm.graph.input[0].type.tensor_type.shape.dim.add(dim_param=size)
    lstm.graph.input[0].type.tensor_type.shape.dim.add(dim_value=UNITS)
    net = load(lstm)
    frames = np.random.default_rng(0).uniform(-1, 1, (STEPS, STREAMS, 1, 1, UNITS)).astype(np.float32)
    report("frames a second", [frames_in_a_loop(net, frames), *(frames_on_ray(net, frames, n) for n in (1, 2))])

    net = load(SUITES["vision"]["resnet18"]()[0])
    report("rows a second", [rows_in_a_loop(net), *(rows_on_ray(net, workers) for workers in (1, 2))])


if __name__ == "__main__":
    main()
