import sys

import numpy as np
import pytest
from matplotlib.image import imread

import covary
from covary.cli import demo, main


def test_dccae_beats_both_baselines_and_the_saved_model_is_the_one_scored(tmp_path, capsys):
    directory = tmp_path / "new" / "directory"
    assert main(["demo", "--output", str(directory)]) == 0
    rows = [line.rsplit(maxsplit=3) for line in capsys.readouterr().out.splitlines() if "%" in line]
    table = {name: [float(cell[:-1]) / 100 for cell in cells] for name, *cells in rows}
    accuracy, nmi, error = table.pop("DCCAE")
    assert list(table) == ["Raw pixels", "CCA"]
    for other_accuracy, other_nmi, other_error in table.values():
        assert accuracy > other_accuracy + 0.1
        assert nmi > other_nmi + 0.1
        assert error < other_error / 2

    model = covary.load(directory / "dccae.safetensors")
    scores = covary.evaluate(model, covary.load_dataset("noisy_digits"), "clustering")
    assert scores["clustering_accuracy"] == pytest.approx(accuracy, abs=5e-4)
    height, width, _ = imread(directory / "codes.png").shape
    assert width == pytest.approx(3 * height, abs=1)


def test_each_digit_is_plotted_at_its_point():
    points = np.array([[-5.0, -5.0], [9.0, 8.0]])
    figure = demo.plot_digits({"a": points, "b": -points}, np.array([3, 0]))
    for axes, expected in zip(figure.axes, [points, -points], strict=True):
        offsets = np.vstack([collection.get_offsets() for collection in axes.collections])
        np.testing.assert_array_equal(offsets, expected[::-1])


def test_demo_without_matplotlib_names_the_extra(covary_command, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "covary[plots]" in covary_command("demo --epochs 1 --pairs-per-image 1").out
    assert [path.name for path in (tmp_path / "demo").iterdir()] == ["dccae.safetensors"]


@pytest.mark.parametrize("option", ["--epochs", "--pairs-per-image"])
def test_a_count_of_zero_is_refused_in_one_line(tmp_path, capsys, option):
    assert main(["demo", "--output", str(tmp_path), option, "0"]) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "greater than 0" in message
