"""The same calls through cv2.dnn and gyre."""

import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from models import parse, random

import gyre

PICTURE = np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8)


@pytest.fixture
def path(tmp_path):
    graph = """(float[1, 3, 16, 24] x) => (float[1, 7, 14, 22] map, float[1, 7, 1, 1] scores) {
        map = Conv <kernel_shape = [3, 3]> (x, w)
        scores = GlobalAveragePool(map)
    }"""
    onnx.save(parse(graph, w=random(7, 3, 3, 3)), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


@pytest.fixture
def single(path):
    """Gives the model with only one of its outputs."""

    def cut(output):
        onnx.utils.extract_model(path, path, ["x"], [output])
        return path

    return cut


def agree(program):
    for ours, theirs in zip(program(gyre), program(cv2.dnn), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)


def test_a_net(path):
    def program(dnn):
        net = dnn.readNet("onnx", np.fromfile(path, np.uint8))
        net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(dnn.DNN_TARGET_CPU)
        net.setInput(dnn.blobFromImage(PICTURE, 1 / 255, (24, 16)), "x")
        return [net.forward("scores"), *net.forward(net.getUnconnectedOutLayersNames())]

    agree(program)


@pytest.mark.parametrize(("mean", "means"), [(0, [0, 0, 0]), (9, [9, 0, 0]), ((1, 2, 3, 0), [1, 2, 3])])
def test_set_input_converts_and_normalises_bytes(path, mean, means):
    net, blob = gyre.readNet(path), gyre.blobFromImage(PICTURE, size=(24, 16), ddepth=cv2.CV_8U)
    expected = net.run({"x": (blob - np.reshape(means, (3, 1, 1))) * 0.5})["map"]
    net.setInput(blob, scalefactor=0.5, mean=mean)
    np.testing.assert_array_equal(net.forward(), expected)


def test_the_idioms_of_the_tutorials(path):
    net = gyre.readNet(path)
    names = net.getLayerNames()
    assert [names[k - 1] for k in net.getUnconnectedOutLayers()] == ["map", "scores"]
    net.setInput(gyre.blobFromImage(PICTURE, size=(24, 16), ddepth=cv2.CV_8U))
    net.forward(outBlobNames=["map", "scores"])
    ticks, each = net.getPerfProfile()
    assert len(each) == len(names) and each.sum() == pytest.approx(ticks, abs=1)
    assert 1000 * ticks / cv2.getTickFrequency() == pytest.approx(sum(s.milliseconds for s in net.profile()), rel=0.05)
    with pytest.raises(gyre.UnsupportedError, match="no target 1"):
        net.setPreferableTarget(gyre.DNN_TARGET_OPENCL)


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("softmax", [False, True])
def test_classification(single, crop, softmax):
    path = single("scores")

    def program(dnn):
        model = dnn.ClassificationModel(path)
        model.setInputParams(0.01, (24, 16), (10, 100, 200), swapRB=True, crop=crop)
        model.setEnableSoftmaxPostProcessing(softmax)
        return [*model.classify(PICTURE), *model.predict(PICTURE)]

    agree(program)


def test_segmentation(single):
    path = single("map")

    def program(dnn):
        model = dnn.SegmentationModel(dnn.readNet(path))
        model.setInputSize(24, 16)
        model.setInputScale((0.01, 0.02, 0.03))
        model.setInputMean((120, 120, 120))
        return [model.segment(PICTURE)]

    agree(program)


def test_a_model_has_its_own_size_and_refuses_a_missing_picture(path):
    assert gyre.Model(path).predict(PICTURE)[0].shape == (1, 7, 14, 22)
    assert gyre.Model(path).setInputSize((10, 12)).predict(PICTURE)[0].shape == (1, 7, 10, 8)
    with pytest.raises(gyre.InputError, match="picture is empty"):
        gyre.Model(path).predict(None)


def test_only_the_functions_for_pictures_need_cv2():
    program = "import sys; sys.modules['cv2'] = None; from gyre import *; import gyre; print('ok'); gyre.blobFromImage"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.stdout == "ok\n" and "pip install opencv-python-headless" in result.stderr
