import copy
import gc
import os
import pickle

import numpy as np
import onnx
import pytest
from models import TEXT_LSTM, doubler, load, parse, random

import gyre

TYPES = {
    "float": "f4",
    "double": "f8",
    "float16": "f2",
    "bool": "?",
    **{f"int{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits // 8}" for bits in (8, 16, 32, 64)},
}
DENSE = "(float[n, k] x) => (float[n, m] y) { product = MatMul(x, w)\n y = Relu(product) }"


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(("name", "dtype"), TYPES.items())
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_results_have_exact_types_and_shapes(name, dtype, shape):
    sizes = f"[{','.join(map(str, shape))}]" if shape else ""
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    y = load(f"({name}{sizes} x) => ({name}{sizes} y) {{ y = Identity(x) }}").run({"x": x})["y"]
    np.testing.assert_array_equal(y, x, strict=True)
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: x.astype("f8"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(x.shape),
        lambda x: x.tolist(),
        lambda x: OnlyDLPack(np.asfortranarray(x)),
        memoryview,
    ],
)
def test_any_layout_goes_in(form):
    x, net = random(3, 5), doubler()
    np.testing.assert_array_equal(net.run({"x": form(x)})["y"], 2 * x, strict=True)
    net.setInput(form(x))
    np.testing.assert_array_equal(net.forward(), 2 * x, strict=True)


def test_a_result_is_the_callers_and_is_not_a_copy():
    net = doubler()
    results = [net.run({"x": np.full((2, 2), k, "f4")})["y"] for k in range(5)]
    del net
    gc.collect()
    assert [result[0, 0] for result in results] == [0, 2, 4, 6, 8]
    assert results[0].flags.writeable and not results[0].flags.owndata


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, "'x' is not set"),
        ({"z": random(1, 1)}, "no input 'z'"),
        ({"x": random(3)}, r"float32\[3\], expected float32\[rows, columns\]"),
        ({"x": np.zeros((1, 1), "c8")}, "'x' .* complex64"),
        ({"x": None}, "'x' is a NoneType"),
        ({"x": [[1.0], [2.0, 3.0]]}, "'x' can't be read as an array"),
        ({"x": np.full((1, 1), 1e300)}, "doesn't fit"),
        ({0: random(1, 1)}, "name is 0"),
        (random(1, 1), "expected a dict of 'x'"),
    ],
)
def test_a_bad_input_is_named_and_no_earlier_input_stands_in(inputs, words):
    net = doubler()
    net.run({"x": random(1, 1)})
    with pytest.raises(gyre.InputError, match=words):
        net.run(inputs)
    assert net.run({"x": [[2.0]]})["y"] == 4


def test_run_keeps_no_pointer_to_its_inputs():
    net = doubler()
    net.run({"x": random(2, 2)})
    with pytest.raises(gyre.InputError, match="not set"):
        net.forward()


def test_an_optional_input_has_its_default_in_each_run_that_omits_it():
    net = load("(float[1] x, float[1] bias) => (float[1] y) { y = Add(x, bias) }", bias=np.ones(1, "f4"))
    runs = [{}, {"bias": [5.0]}, {"bias": [7.0]}, {}]
    assert [net.run({"x": [1.0]} | extra)["y"][0] for extra in runs] == [2, 6, 8, 2]


def test_inner_tensors_and_the_profile():
    w, x = random(4, 3), random(2, 4, seed=1)
    net = load(DENSE, w=w)
    np.testing.assert_allclose(net.run({"x": x}, "product")["product"], x @ w, atol=1e-6)
    (step,) = net.profile()
    assert (step.type, step.outputShape, step.flops) == ("MatMul", (2, 3), 48)
    assert "outputShape=(2, 3)" in repr(step)


def test_each_kind_of_fault_has_its_exception(tmp_path):
    with pytest.raises(gyre.ModelError, match=r"missing\\xff.onnx: cannot open"):
        gyre.readNet(tmp_path / os.fsdecode(b"missing\xff.onnx"))
    with pytest.raises(gyre.ModelError):
        gyre.readNetFromONNX(b"not a model")
    with pytest.raises(gyre.UnsupportedError, match="Frobnicate"):
        load("(float[1] x) => (float[1] y) { y = Frobnicate(x) }")
    with pytest.raises(gyre.UnsupportedError, match="only ONNX"):
        gyre.readNet("model.caffemodel", "model.prototxt")
    with pytest.raises(gyre.InputError, match="null character"):
        gyre.readNet(f"{TEXT_LSTM}\0.txt")
    net = doubler()
    net.setMemoryLimit(1000)
    with pytest.raises(gyre.ResourceError) as caught:
        net.run({"x": random(100, 100)})
    assert type(pickle.loads(pickle.dumps(caught.value))) is gyre.ResourceError


def test_inspect_describes_a_model_that_cannot_run(tmp_path):
    onnx.save(parse("(float[n, 3] x) => (float[n, 3] y) { y = Frobnicate(x, w) }", w=random(5)), tmp_path / "m.onnx")
    info = gyre.inspectONNX(tmp_path / "m.onnx")
    (x,) = info.inputs
    assert (x.name, x.type, x.shape, x.axisNames) == ("x", np.float32, (-1, 3), ["n", ""])
    assert (info.operators, info.parameters, len(info.unsupported)) == ({"Frobnicate": 1}, 5, 1)


@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_holds_the_model_after_its_files_have_gone(tmp_path, external):
    w, x = random(40, 30), random(2, 40, seed=1)
    onnx.save(parse(DENSE, w=w), tmp_path / "m.onnx", save_as_external_data=external, location="m.data")
    assert (tmp_path / "m.data").exists() == external
    net = gyre.readNet(tmp_path / "m.onnx").clone()
    for file in tmp_path.iterdir():
        file.unlink()
    twice = copy.deepcopy(pickle.loads(pickle.dumps(net)))
    np.testing.assert_allclose(twice.run({"x": x})["y"], np.maximum(x @ w, 0), atol=1e-5)


def test_a_large_model_is_pickled_from_its_file_while_that_is_unchanged(tmp_path):
    w, x = random(2100, 2100), random(1, 2100, seed=1)
    onnx.save(parse(DENSE, w=w), tmp_path / "m.onnx")
    net = gyre.readNet(tmp_path / "m.onnx")
    np.testing.assert_array_equal(copy.deepcopy(net).run({"x": x})["y"], net.run({"x": x})["y"])
    onnx.save(parse(DENSE, w=-w), tmp_path / "m.onnx")
    with pytest.raises(gyre.ModelError, match="m.onnx has changed or gone"):
        pickle.dumps(net)


def test_a_pickle_holds_the_settings():
    net, x = load(DENSE, w=random(512, 512)), random(1, 512, seed=1)
    exact = net.run({"x": x})["y"]
    net.setPreferableTarget(gyre.DNN_TARGET_CPU_INT8)
    net.enableFusion(False)
    net.setMemoryLimit(4_000_000)
    rounded, twin = net.run({"x": x})["y"], pickle.loads(pickle.dumps(net))
    assert not np.array_equal(rounded, exact)
    np.testing.assert_array_equal(twin.run({"x": x})["y"], rounded)
    assert [step.type for step in twin.profile()] == ["MatMul", "Relu"]
    with pytest.raises(gyre.ResourceError):
        twin.run({"x": random(4000, 512)})


def test_a_new_input_shape_lifts_the_check_and_is_pickled(tmp_path):
    net, x = load("(float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }"), random(3, 2)
    with pytest.raises(gyre.InputError, match="setInputShape"):
        net.run({"x": x})
    net.setInputShape("x", (-1, 2))
    np.testing.assert_array_equal(copy.deepcopy(net).run({"x": x})["y"], -x)
    net.dumpToFile(tmp_path / "net.dot")
    assert "Neg" in net.dump() == (tmp_path / "net.dot").read_text()


def test_an_empty_net_says_so():
    net = pickle.loads(pickle.dumps(gyre.Net()))
    assert net.empty() and net.clone().empty() and net.getLayerNames() == ()
    with pytest.raises(gyre.InputError, match="empty"):
        net.forward()
