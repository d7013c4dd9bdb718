import os
import signal

import numpy as np
import pytest
import ray
from models import TEXT_LSTM, load, random

import gyre
from gyre.ray import Predictor, assignedThreads

W, ROWS = random(4, 3), random(7, 4, seed=1)


def dense(batch):
    return load(f"(float[{batch}, 4] x) => (float[{batch}, 3] y) {{ y = MatMul(x, w) }}", w=W)


@pytest.mark.parametrize("batch", ["n", 1, 3])
def test_any_number_of_rows_fits_a_free_or_fixed_batch(batch):
    result = Predictor(dense(batch), columns={"x": "features"})({"id": np.arange(7), "features": ROWS})
    assert list(result) == ["id", "y"]
    np.testing.assert_allclose(result["y"], ROWS @ W, atol=1e-6)


def test_rows_of_different_lengths_meet_a_model_whose_batch_is_its_second_axis():
    net, zeros = gyre.readNet(TEXT_LSTM), np.zeros((1, 256), "f4")
    texts = np.fromiter([np.arange(65, 70), np.arange(97, 100)], object)
    result = Predictor(net, outputs=["logits"])({"ids": texts, "h": np.stack([zeros] * 2), "c": np.stack([zeros] * 2)})
    for text, logits in zip(texts, result["logits"], strict=True):
        np.testing.assert_allclose(logits, net.openStream().step(text[:, None])[:, 0], atol=1e-4)


def test_mistakes_are_named():
    with pytest.raises(gyre.InputError, match=r"no column 'x' among \['rows'\]"):
        Predictor(dense("n"))({"rows": ROWS})
    with pytest.raises(gyre.InputError, match="would replace the column"):
        Predictor(dense("n"))({"x": ROWS, "y": ROWS})
    total = load("(float[n, 4] x) => (float[1, 1] y) { y = ReduceSum(x) }")
    with pytest.raises(gyre.InputError, match="expected axis 0 to be the batch"):
        Predictor(total)({"x": ROWS})


def test_two_nodes_give_the_results_of_one_process_although_a_worker_is_killed(cluster, tmp_path):
    class Doomed(Predictor):
        def __call__(self, batch):
            (tmp_path / f"node {ray.get_runtime_context().get_node_id()}").touch()
            if 100 in batch["id"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch) | {"threads": np.full(len(batch["id"]), assignedThreads())}

    rows = random(200, 4)
    dataset = ray.data.from_items([{"id": k, "x": row} for k, row in enumerate(rows)], override_num_blocks=20)
    dataset = dataset.map_batches(
        Doomed,
        fn_constructor_args=[ray.put(dense("n"))],
        batch_size=10,
        num_cpus=2,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    results = sorted(dataset.take_all(), key=lambda row: row["id"])
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node *"))) == 2
    assert {row["threads"] for row in results} == {2}
    np.testing.assert_allclose([row["y"] for row in results], dense("n").run({"x": rows})["y"], atol=1e-6)
