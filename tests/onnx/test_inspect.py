"""The `fastsim inspect` command."""

import re
import subprocess
import sys

import pytest

import onnx
from fastsim._command import main
from support.onnx_text import model, perceptron


@pytest.fixture
def inspect(tmp_path, capsys):
    def run(file, *flags):
        onnx.save(file, tmp_path / "net.onnx")
        return main(["inspect", str(tmp_path / "net.onnx"), *flags]), capsys.readouterr().out

    return run


def test_a_model_that_loads(inspect):
    status, text = inspect(perceptron()[0])
    assert status == 0
    for line in [
        r"ai\.onnx 18",
        "parameters +30",
        r"x +float32 +\[1, 3\] +ports 0:3",
        "y .* 0:2",
        r"call +[\d.]+ [µm]s",
    ]:
        assert re.search(line, text), text


def test_every_obstacle_is_listed_with_its_remedy(inspect):
    text = (
        'g (float[N, T] x) => (float[N] y, float[N] z) { ["a"] h = local.Warp(x) ["b"] y = local.Weft(h) z = Neg(x) }'
    )
    status, report = inspect(model(text))
    assert status == 1
    assert all(words in report for words in ["[N, T]", "shapes=", 'Warp node "a"', 'Weft node "b"', "outputs="])
    status, report = inspect(model(text), "--shape", "x=2,3", "--output", "z")
    assert (status, "ports 0:6" in report) == (0, True)


def test_names_cannot_steer_the_terminal(inspect):
    file = perceptron()[0]
    file.graph.input[0].name = file.graph.node[0].input[0] = "x\x1b[2J\n"
    assert r"x\x1b[2J\n" in inspect(file)[1]


def test_the_module_runs_as_a_command(tmp_path):
    done = subprocess.run([sys.executable, "-m", "fastsim", "inspect", tmp_path / "absent.onnx"], capture_output=True)
    assert (done.returncode, b"no such file" in done.stdout, done.stderr) == (1, True, b"")
