"""Scope and Spectrum: reading, plots and CSV files."""

import csv
import importlib
import io

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastsim import Connection, Simulation
from fastsim.blocks import Scope, Source, Spectrum
from fastsim.solvers import RK4

matplotlib.use("Agg")
AWKWARD = ["cost in $ and $\\nonsense", "_hidden", "plain"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    importlib.import_module("matplotlib.pyplot").close("all")


def record(recorder, channels=3, duration=1.0):
    source = Source(lambda t: np.sin(2 * np.pi * np.arange(1, channels + 1) * t) / 3)
    wires = [Connection(source[:channels], recorder[:channels])]
    sim = Simulation([source, recorder], wires, dt=1 / 64, Solver=RK4, log=False)
    sim.run(duration)
    return sim


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_reading_gives_what_is_new_and_arrays_of_ones_own():
    scope = Scope()
    assert scope.read() == (None, None)
    sim = record(scope)
    time, data = scope.read(incremental=True)
    assert data.shape == (3, 65) and scope.read(incremental=True) == (None, None)
    time *= 1000
    data[:] = 0
    sim.run(0.5)
    assert_allclose(scope.read(incremental=True)[0], np.arange(65, 97) / 64)
    assert_allclose(scope.recording_time, np.arange(97) / 64)
    assert_allclose(scope.recording_data[16], [1 / 3, 0, -1 / 3], atol=1e-15)
    sim.run(0.5, reset=True)
    assert len(scope.read(incremental=True)[0]) == 33


def test_a_sampled_scope_lands_on_its_times_from_t_wait_on():
    scope = Scope(sampling_period=0.1, t_wait=0.3)
    record(scope, 1)
    time, (values,) = scope.read()
    assert_allclose([time, values], [np.linspace(0.3, 1, 8), np.sin(2 * np.pi * time) / 3], atol=1e-14)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.7}, {"t_wait": 0.25}])
def test_a_spectrum_matches_pathsim(options):
    def run(package):
        top, blocks = importlib.import_module(package), importlib.import_module(package + ".blocks")
        source = blocks.DynamicalFunction(lambda u, t: [np.cos(2 * np.pi * t), t])
        spectrum = blocks.Spectrum([0, 0.5, 1], **options)
        solver = importlib.import_module(package + ".solvers").RK4
        wires = [top.Connection(source[:2], spectrum[:2])]
        top.Simulation([source, spectrum], wires, dt=1 / 64, Solver=solver, log=False).run(2)
        return spectrum.read()

    for ours, theirs in zip(run("fastsim"), run("pathsim"), strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


def test_a_spectrum_starts_again_at_new_frequencies():
    spectrum = Spectrum([1, 2])
    sim = record(spectrum, 1)
    spectrum.freq = [2, 1]
    sim.run(1)
    assert_allclose(spectrum.read()[1], [[0, -1j / 6]], atol=1e-9)


def test_a_spectrum_is_zero_until_it_has_recorded():
    spectrum = Spectrum([1, 2], t_wait=5)
    assert not spectrum.read()[1].any()
    record(spectrum)
    assert np.array_equal(spectrum.read()[1], np.zeros((3, 2)))


@pytest.mark.parametrize("kind", [Scope, lambda labels: Spectrum([1, 2, 3], labels=labels)])
def test_a_legend_shows_every_label_as_text(kind):
    recorder = kind(labels=AWKWARD)
    record(recorder, 4)
    fig, ax = recorder.plot(".-", lw=2)
    fig.savefig(io.BytesIO(), format="png")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*AWKWARD, "port 3"]
    assert_allclose(ax.lines[1].get_ydata(), recorder.read()[1][1] if kind is Scope else abs(recorder.read()[1][1]))
    assert ax.lines[0].get_linewidth() == 2


def test_paths_are_labelled_by_their_channels():
    scope = Scope(labels=AWKWARD)
    record(scope)
    (flat, plane), (solid, space) = scope.plot2D(axes=(2, 0)), scope.plot3D()
    for fig in (flat, solid):
        fig.savefig(io.BytesIO(), format="png")
    assert [plane.get_xlabel(), plane.get_ylabel(), space.get_ylabel()] == ["plain", *AWKWARD[:2]]
    assert_allclose(plane.lines[0].get_xydata().T, scope.read()[1][[2, 0]])


def test_a_plot_of_nothing_warns():
    scope = Scope()
    with pytest.warns(UserWarning, match="nothing has been recorded"):
        assert scope.plot() == (None, None)
    record(scope, 2)
    with pytest.warns(UserWarning, match="2 recorded"):
        assert scope.plot3D() == (None, None)


def test_a_file_holds_the_exact_numbers(tmp_path):
    scope, spectrum = Scope(labels=["x"]), Spectrum([1, 2], labels=["x"])
    record(scope, 2), record(spectrum, 1)
    scope.save(tmp_path / "run"), spectrum.save(str(tmp_path / "lines.csv"))
    header, *rows = rows_of(tmp_path / "run.csv")
    assert header == ["time [s]", "x", "port 1"]
    assert np.array_equal(np.array(rows, float).T, np.vstack(scope.read()))
    header, *rows = rows_of(tmp_path / "lines.csv")
    assert header == ["freq [Hz]", "Re(x)", "Im(x)"]
    assert_allclose(np.array(rows, float), [[1, 0, -1 / 6], [2, 0, 0]], atol=1e-9)


def test_a_label_stays_text_in_a_spreadsheet(tmp_path):
    risky = ["=1+1", "+5 V", "-x", "@SUM(A1)", " =A1", "\t=A1", "1/2", "3e5", "TRUE"]
    harmless = ['a,"b"', "two\nlines", "a;=b", "θ [°]", "2nd stage", "e"]
    scope = Scope(labels=risky + harmless)
    record(scope, len(scope.labels), 0.1)
    scope.save(tmp_path / "run.csv")
    assert rows_of(tmp_path / "run.csv")[0][1:] == ["'" + label for label in risky] + harmless
    assert '"a;=b"' in (tmp_path / "run.csv").read_text(encoding="utf-8")


def test_a_failed_save_keeps_the_old_file(tmp_path):
    scope = Scope(labels=["\ud800"])
    record(scope, 1)
    (tmp_path / "run.csv").write_text("old")
    with pytest.raises(UnicodeError):
        scope.save(tmp_path / "run.csv")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(FileNotFoundError, match="missing"):
        scope.save(tmp_path / "missing" / "run.csv")
