import re

import numpy as np
import pytest
from models import ROOT, TEXT_LSTM, accumulator, doubler, load, random, smoother

import gyre


def test_chunks_and_the_flush_give_the_whole():
    x, stream = random(1, 1, 20), smoother().openStream()
    chunks = [stream.step(x[..., start:end]) for start, end in [(0, 1), (1, 8), (8, 20)]]
    assert [chunk.shape[2] for chunk in chunks] == [0, 7, 12]
    assert stream.describe().outputs[0].delay == 1
    np.testing.assert_array_equal(stream.fork().flushAll()["y"], last := stream.flush())
    whole = np.concatenate([*chunks, last], 2).ravel()
    np.testing.assert_allclose(whole, np.convolve(x.ravel(), np.ones(3), "same"), atol=1e-6)


@pytest.mark.parametrize(("net", "shape"), [(accumulator, (1, 2)), (smoother, (1, 1, 3))])
def test_frames_and_results_may_be_overwritten_after_a_step(net, shape):
    careful, careless = net().openStream(), net().openStream()
    for seed in range(4):
        frame = random(*shape, seed=seed)
        expected, result = careful.step(frame.copy()), careless.step(frame)
        np.testing.assert_array_equal(result, expected)
        frame[...] = result[...] = np.nan


def test_fork_save_restore_and_reset(tmp_path):
    stream, one = accumulator().openStream(), np.ones((1, 2), "f4")
    stream.step(one)
    stream.save(tmp_path / "one.state")
    fork, saved = stream.fork(), stream.save()
    stream.step(5 * one)
    assert (fork.step(one)[0, 0], stream.steps()) == (2, 2)
    for state in saved, bytearray(saved), tmp_path / "one.state":
        stream.restore(state)
        assert stream.step(2 * one)[0, 0] == 3
    with pytest.raises(gyre.InputError, match="cut"):
        stream.restore(saved[:-3])
    stream.reset()
    assert stream.step(one)[0, 0] == 1


def test_a_state_that_the_first_release_saved_is_restored():
    folder = ROOT / "test" / "streams" / "format_1"
    stream = gyre.readNet(folder / "loop.onnx").openStream()
    stream.restore(folder / "loop_after_one_step.state")
    assert stream.steps() == 1


def test_streams_that_step_together_equal_those_that_step_alone():
    net = gyre.readNet(TEXT_LSTM)
    together, alone = [net.openStream() for _ in range(3)], [net.openStream() for _ in range(3)]
    for frames in np.random.default_rng(0).integers(0, 128, (4, 3, 1, 1)):
        expected = [stream.step(frame) for stream, frame in zip(alone, frames, strict=True)]
        np.testing.assert_allclose(gyre.stepTogether(together, frames), expected, atol=1e-4)
    assert together[0].batchObstacle() == ""
    with pytest.raises(gyre.InputError, match="stream 1"):
        gyre.Stream.stepTogether(together[:2], [frames[0], frames[1, 0]])
    assert together[0].steps() == 4


def test_several_frames_constants_and_named_state():
    net = load(
        """(float[1] a, float[1] b, float[1] gain, float[1] old) => (float[1] new, float[1] y, float[1] z) {
            new = Add(old, a)
            y = Mul(new, gain)
            z = Sub(new, b)
        }"""
    )
    stream = net.openStream(frames=["a", "b"], inputs={"gain": [2.0], "old": [10.0]}, state={"old": "new"})
    assert stream.step({"b": [1.0], "a": [3.0]}) == {"y": 26, "z": 12}
    assert [port.role for port in stream.describe().inputs] == ["frame", "frame", "constant", "state"]
    with pytest.raises(gyre.InputError, match=r"given \['a'\], expected the frames \['a', 'b'\]"):
        stream.step({"a": [1.0]})


def test_pairs_are_found_and_a_model_without_state_is_refused():
    assert gyre.findStatePairs(accumulator()) == {"sum_in": "sum_out"}
    with pytest.raises(gyre.UnsupportedError, match="independentFrames"):
        doubler().openStream().step(random(1, 1))
    assert doubler().openStream(independentFrames=True).step([[1.0]]) == 2


def test_the_readmes_example_writes_english(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    np.random.seed(0)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], {})
    text = capsys.readouterr().out
    assert text.startswith("ROMEO:\n")
    assert {"the", "and", "to", "I", "of"} & set(text.split())
