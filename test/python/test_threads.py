"""The GIL, signals, forks and the interpreter's exit. Tests that could hang or abort run in a process of their own."""

import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import COUNTER, TEXT_LSTM, load

import gyre

ENDLESS = {"turns": 2**62, "x": [0.0]}
PROLOGUE = f"""
import os, signal, threading, time
import gyre, models
net, endless = models.load(models.COUNTER), {ENDLESS}
def interrupt_soon():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def run_program(text):
    command = [sys.executable, "-c", PROLOGUE + textwrap.dedent(text)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_another_thread_runs_and_cancels_while_a_model_runs():
    net, token = load(COUNTER), gyre.CancelToken()
    net.setCancelToken(token)
    net.setTimeLimit(60)
    threading.Timer(0.1, token.cancel).start()
    with pytest.raises(gyre.CancelledError, match="was cancelled"):
        net.run(ENDLESS)
    token.reset()
    net.setTimeLimit(0.01)
    with pytest.raises(gyre.CancelledError, match="time limit"):
        net.run(ENDLESS)


def test_clones_and_streams_run_side_by_side():
    net = gyre.readNet(TEXT_LSTM)

    def last_logits(seed):
        stream = net.clone().openStream()
        return [stream.step([[letter]]) for letter in range(seed, seed + 50)][-1]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(last_logits, range(8))), list(map(last_logits, range(8))))


def test_ctrl_c_stops_a_run_and_leaves_the_net_usable():
    assert "[3.]" in run_program("""
        for _ in range(2):
            interrupt_soon()
            try:
                net.run(endless)
            except KeyboardInterrupt:
                result = net.run({"turns": 3, "x": [0.0]})
        print(result["y"])
    """)


def test_a_run_goes_on_after_a_handler_that_raises_nothing():
    assert "handled [3.]" in run_program("""
        import numpy
        turns = numpy.array(2**62)
        def shorten(*_):
            turns[...] = 3
            print("handled", end=" ")
        signal.signal(signal.SIGINT, shorten)
        interrupt_soon()
        print(net.run({"turns": turns, "x": [0.0]})["y"])
    """)


def test_python_exits_cleanly_while_daemon_threads_run_models():
    assert "done" in run_program("""
        def work(clone, turns):
            while True:
                clone.run({"turns": turns, "x": [0.0]})
        for turns in 1, 1000, 2**62:
            threading.Thread(target=work, args=(net.clone(), turns), daemon=True).start()
        time.sleep(0.2)
        print("done")
    """)


def test_a_child_of_fork_runs_a_net_that_had_threads():
    assert (
        "0"
        in run_program("""
        dense = models.load("(float[n, k] x) => (float[n, m] y) { y = MatMul(x, w) }", w=models.random(300, 300))
        dense.setNumThreads(2)
        feeds = {"x": models.random(300, 300)}
        expected = dense.run(feeds)["y"]
        if (child := os.fork()) == 0:
            os._exit(int((dense.run(feeds)["y"] != expected).any()))
        print(os.waitpid(child, 0)[1])
    """).split()
    )
