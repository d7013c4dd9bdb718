import os
import signal

import numpy as np
import pytest
import ray
from models import TRACKER, accumulator, random, smoother

import gyre
from gyre.ray import StreamPool, worker
from gyre.ray.worker import Checkpoint, Request, StreamWorker

ONE = np.ones((1, 2), "f4")


def ask(link, question):
    return ray.get(link._actor.__ray_call__.remote(lambda _: question()))


def test_frames_that_wait_together_are_one_batch(monkeypatch):
    batches = []

    def recording(streams, frames):
        batches.append(len(frames))
        return gyre.stepTogether(streams, frames)

    monkeypatch.setattr(worker, "stepTogether", recording)
    requests = [Request(key, 0, [ONE] * count, False, Checkpoint()) for key, count in enumerate([2, 1, 3])]
    replies = StreamWorker(accumulator(), {}).serve(requests, [])
    assert batches == [3, 2, 1]
    assert [[y[0, 0] for y in reply.results] for reply in replies] == [[1, 2], [1], [1, 2, 3]]


def test_a_request_that_is_delivered_twice_is_not_applied_twice():
    actor = StreamWorker(accumulator(), {})
    actor.serve([Request(0, 0, [ONE], False, Checkpoint())], [])
    again = Request(0, 1, [ONE], False)
    assert actor.serve([again], [])[0].results[0][0, 0] == 2
    assert actor.serve([again], []) == [None]
    again.checkpoint = Checkpoint(None, [ONE])
    assert actor.serve([again], [])[0].results[0][0, 0] == 2


def test_streams_on_two_nodes_equal_local_ones_although_workers_are_killed(cluster):
    net, frames = gyre.readNet(TRACKER), abs(random(60, 4, 1, 3, 32, 32))
    with StreamPool(net, workers=2, cpus=2, saveEvery=8) as pool:
        assert len({ask(link, lambda: ray.get_runtime_context().get_node_id()) for link in pool._links}) == 2
        idle, busy = (ask(link, os.getpid) for link in pool._links)
        streams, futures = [pool.open() for _ in range(4)], []
        for step, row in enumerate(frames):
            futures.append([stream.submit(frame) for stream, frame in zip(streams, row, strict=True)])
            if step == 40:
                os.kill(busy, signal.SIGKILL)
            if step < 20 or step % 3 == 0:
                [future.result() for future in futures[-1]]
            if step == 13:
                os.kill(idle, signal.SIGKILL)
        results = [[future.result() for future in row] for row in futures]
        assert not {idle, busy} & {ask(link, os.getpid) for link in pool._links}
    local = [net.openStream() for _ in range(4)]
    np.testing.assert_allclose(results, [gyre.stepTogether(local, row) for row in frames], atol=1e-5)


def test_a_stream_moves_to_another_node_when_its_own_goes(cluster):
    doomed = cluster.add_node(num_cpus=1, resources={"camera": 1}, object_store_memory=80_000_000)
    with StreamPool(accumulator(), saveEvery=4, actorOptions={"resources": {"camera": 1}}) as pool:
        stream = pool.open()
        sums = [stream.step(ONE)[0, 0] for _ in range(6)]
        cluster.remove_node(doomed, allow_graceful=True)
        futures = [stream.submit(ONE) for _ in range(6)]
        spare = cluster.add_node(num_cpus=1, resources={"camera": 1}, object_store_memory=80_000_000)
        assert sums + [future.result()[0, 0] for future in futures] == list(range(1, 13))
    cluster.remove_node(spare, allow_graceful=True)


def test_bad_frames_flushes_saved_states_and_closing(cluster):
    net, x = smoother(), random(1, 1, 4)
    local = net.openStream()
    with StreamPool(net) as pool:
        first, second = pool.open(), pool.open()
        bad, good = first.submit(x[0]), second.submit({"x": x})
        with pytest.raises(gyre.InputError, match="expected float32"):
            bad.result()
        np.testing.assert_array_equal(good.result()["y"], expected := local.step(x))
        np.testing.assert_array_equal(first.step(x), expected)
        np.testing.assert_array_equal(pool.open(first.save()).flush(), local.flush())
        with pytest.raises(gyre.InputError):
            pool.open(b"no state")
        last = second.submit(x)
        second.close()
        with pytest.raises(gyre.InputError, match="closed"):
            second.submit(x)
    assert last.result(0).shape == (1, 1, 4)
