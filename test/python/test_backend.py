import unittest
import warnings

import numpy as np
import onnx
import onnx.backend.test
from models import parse

import gyre.backend


def test_onnx_judges_every_operator_case_right_or_refused():
    with warnings.catch_warnings(action="ignore"):
        runner = onnx.backend.test.BackendTest(gyre.backend)
    # These expect the draws of NumPy's generator, and a rounding error of 2e-7 where the exact result is 0.
    runner.exclude("bernoulli|training_dropout(?!_zero)").exclude("dft_inverse")
    cases = runner.test_cases["OnnxBackendNodeModelTest"]
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(cases).run(result)
    assert [(str(case), trace[-400:]) for case, trace in result.failures + result.errors] == []
    assert result.testsRun - len(result.skipped) >= 1660


def test_a_model_takes_an_array_a_list_or_a_dict():
    model, x = parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), np.array([1, 2], "f4")
    for inputs in x, [x], {"x": x}:
        results = gyre.backend.run_model(model, inputs)
        assert results[0].tolist() == results["y"].tolist() == [-1, -2]


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    (y,) = gyre.backend.run_node(node, [np.array([1, 5], "i4"), np.int32(3)])
    np.testing.assert_array_equal(y, np.array([1, 3], "i4"), strict=True)
