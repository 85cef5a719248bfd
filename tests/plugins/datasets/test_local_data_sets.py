import numpy as np
import pytest
from scipy.io import savemat
from scipy.stats import zscore

import covary
from covary import testing
from covary_plugins.datasets import mnist_files


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("COVARY_DATA", str(tmp_path))
    return tmp_path


def stack_splits(data, view):
    return np.vstack([rows[view][:] for rows in (data.train, data.tune, data.test)])


def stack_labels(data):
    return np.hstack([rows.side["label"] for rows in (data.train, data.tune, data.test)])


@pytest.mark.parametrize("name", ["mfeat", "secstr", "xrmb", "xrmb_jw11"])
def test_missing_file_error_names_the_directory(directory, name):
    with pytest.raises(FileNotFoundError, match=f"COVARY_DATA.*directory named {name[:4]}"):
        covary.load_dataset(name)


def test_mfeat_reads_both_formats_and_keeps_duplicates_in_one_split(directory):
    column_counts = {"fac": 216, "fou": 76, "kar": 64, "mor": 6, "pix": 240, "zer": 47}
    row_ids, digit = np.arange(2000) // 2, np.arange(2000) // 200  # every row comes twice
    for view, column_count in column_counts.items():
        np.savetxt(
            directory / f"mfeat-{view}", row_ids[:, None] + np.arange(column_count), fmt="%5d"
        )
    uci = covary.load_dataset("mfeat")
    assert (stack_splits(uci, "zer")[:, 0] // 100 == stack_labels(uci)).all()
    assert (len(uci.train), len(uci.tune), len(uci.test)) == (1200, 400, 400)
    assert not set(uci.train["pix"][:][:, 0]) & set(uci.test["pix"][:][:, 0])

    (directory / "mfeat-mor").unlink()
    table = np.column_stack([row_ids[:, None] + np.arange(6), digit])
    np.savetxt(directory / "mfeat-mor.csv", table, "%d", ",", header="0,1,2,3,4,5,0", comments="")
    assert (stack_splits(covary.load_dataset("mfeat"), "mor") == stack_splits(uci, "mor")).all()
    for text, message in [("1 2\n3 4", "has the shape"), ("<html>", "is not a table")]:
        (directory / "mfeat-fac").write_text(text)
        with pytest.raises(ValueError, match=f"mfeat-fac {message}"):
            covary.load_dataset("mfeat")


def test_secstr_is_three_one_hot_thirds_of_each_window(directory):
    windows = np.random.default_rng(0).integers(21, size=(50, 15))
    savemat(
        directory / "data8.mat", {"T": windows * 1.0, "y": np.where(windows[:, 7:8] > 9, 1, -1)}
    )
    data = covary.load_dataset("secstr")
    one_hot = np.hstack([stack_splits(data, view) for view in ("left", "middle", "right")])
    assert one_hot.sum() == windows.size
    decoded = one_hot.reshape(50, 15, 21).argmax(axis=2)
    assert sorted(map(tuple, decoded)) == sorted(map(tuple, windows))
    assert (stack_labels(data) == (decoded[:, 7] > 9)).all()

    savemat(directory / "data8.mat", {"T": windows + 1, "y": windows[:, 0]})
    with pytest.raises(ValueError, match="codes from 0 to 20"):
        covary.load_dataset("secstr")
    (directory / "data8.mat").write_text("<html>")
    with pytest.raises(ValueError, match=r"Cannot read T, y from .*data8\.mat"):
        covary.load_dataset("secstr")


def test_secstr_published_labels_are_removed_from_the_splits(directory):
    windows = np.random.default_rng(0).integers(21, size=(50, 15))
    windows[49] = windows[0]
    savemat(directory / "data8.mat", {"T": windows, "y": np.arange(50) % 2})
    savemat(directory / "splits8-labeled100.mat", {"idxLabs": np.array([[1, 2, 3], [3, 5, 8]])})
    data = covary.load_dataset("secstr", published_labels=True)
    labelled = data.evaluation_train
    decoded = labelled["left"].reshape(6, 5, 21).argmax(axis=2)
    assert (decoded == windows[[0, 1, 2, 2, 4, 7], :5]).all()
    assert list(labelled.side["draw"]) == [0, 0, 0, 1, 1, 1]
    assert list(labelled.side["label"]) == [0, 1, 0, 0, 0, 1]
    assert len(stack_labels(data)) == 50 - 5 - 1


def test_xrmb_reads_the_published_layout(directory):
    rng, acoustic_file, articulatory_file = (
        np.random.default_rng(0),
        {},
        {"trainID": np.ones((9, 1))},
    )
    for prefix, split, n_rows in [("X", "train", 9), ("XV", "tune", 4), ("XTe", "test", 5)]:
        acoustic_file[f"{prefix}1"] = rng.random((n_rows, 273), np.float32)
        articulatory_file[f"{prefix}2"] = rng.random((n_rows, 112), np.float32)
        articulatory_file[f"{split}Label"] = rng.integers(39, size=(n_rows, 1)) * 1.0
    (directory / "xrmb").mkdir()
    paths = [directory / f"xrmb/XRMBf2KALDI_window7_single{view}.mat" for view in (1, 2)]
    savemat(paths[0], acoustic_file)
    savemat(paths[1], articulatory_file)
    testing.check_dataset("xrmb")
    data = covary.load_dataset("xrmb")
    assert (data.tune["acoustic"] == acoustic_file["XV1"]).all()
    assert (data.train["articulatory"] == articulatory_file["X2"]).all()
    assert (data.test.side["label"] == articulatory_file["testLabel"][:, 0]).all()

    savemat(paths[0], acoustic_file | {"XV1": acoustic_file["XV1"][:3]})
    with pytest.raises(ValueError, match=r"tuning rows.*\(4, 273\), not \(3, 273\)"):
        covary.load_dataset("xrmb")
    savemat(paths[0], articulatory_file)
    with pytest.raises(ValueError, match="Cannot read X1 from"):
        covary.load_dataset("xrmb")


def write_xrmb_files(directory, speaker_counts=(3, 6, 6), omitted_variables=()):
    """Write five phones of three states, with an offset for each speaker from 11 upwards."""
    rng, files = np.random.default_rng(0), ({}, {})
    state_means = rng.normal(size=(15, 273)), rng.normal(size=(15, 112))
    splits, first_speaker = {"X": "train", "XV": "tune", "XTe": "test"}, 11
    for (prefix, split), speaker_count in zip(splits.items(), speaker_counts, strict=True):
        states = np.tile(np.arange(15).repeat(2), 2 * speaker_count)
        speakers = np.arange(len(states))[:, None] // 60 + first_speaker
        first_speaker += speaker_count
        for view, (variables, means) in enumerate(zip(files, state_means, strict=True), 1):
            rows = rng.normal(means[states] + speakers / 100, 0.5)
            variables[f"{prefix}{view}"] = rows.astype(np.float32)
        files[1][f"{split}Label"] = (states[:, None] // 3).astype(np.uint8)
        if f"{split}ID" not in omitted_variables:
            files[1][f"{split}ID"] = speakers.astype(np.uint8)
    for view, variables in enumerate(files, 1):
        savemat(directory / f"XRMBf2KALDI_window7_single{view}.mat", variables)
    return files[0] | files[1]


def get_speakers(views):
    return set(views.side["group"])


def test_xrmb_folds_exclude_the_training_speakers_and_normalise_articulation_only(directory):
    variables = write_xrmb_files(directory)
    for fold, test, tune in [(0, {14, 15}, {16, 17}), (5, {24, 25}, {14, 15})]:
        data = covary.load_dataset("xrmb", fold=fold)
        assert get_speakers(data.train) == {11, 12, 13}
        assert (get_speakers(data.tune), get_speakers(data.test)) == (tune, test)
        assert get_speakers(data.evaluation_train) == set(range(14, 26)) - test - tune
    assert np.allclose(data.train["articulatory"][:60], zscore(variables["X2"][:60]), atol=1e-4)
    assert (data.train["acoustic"] == variables["X1"]).all()
    assert (data.test["acoustic"] == variables["XTe1"][-120:]).all()


@pytest.mark.parametrize(
    ("omitted_variables", "expected"), [((), range(19, 25)), (("tuneID", "testID"), (23, 24))]
)
def test_xrmb_training_speakers_that_complete_the_folds_learn_no_features(
    directory, omitted_variables, expected
):
    write_xrmb_files(directory, (14, 2, 2), omitted_variables)
    data = covary.load_dataset("xrmb", fold=1)
    assert get_speakers(data.train) == set(expected)
    fold_speakers = [get_speakers(v) for v in (data.evaluation_train, data.tune, data.test)]
    assert list(map(len, fold_speakers)) == [8, 2, 2]
    assert len(set(expected).union(*fold_speakers)) == len(expected) + 12


def test_xrmb_folds_do_not_need_train_id(directory):
    variables = write_xrmb_files(directory, omitted_variables=["trainID"])
    assert (covary.load_dataset("xrmb", fold=0).train["articulatory"] == variables["X2"]).all()
    write_xrmb_files(directory, (14, 2, 2), omitted_variables=["trainID"])
    with pytest.raises(ValueError, match=r"fold=0 needs 12 speakers.*name 4 in all"):
        covary.load_dataset("xrmb", fold=0)


@pytest.mark.parametrize("fold", [None, 2])
def test_xrmb_is_recognised_from_its_frame_labels(directory, fold):
    write_xrmb_files(directory)
    data = covary.load_dataset("xrmb", fold=fold)
    model = covary.CCA(4, ridge=0.1).fit(data.train)
    if fold is not None:  # the recogniser must not read these labels
        data.train.side["label"][:] = 0
    evaluation = {"name": "recognition", "gaussians": 1, "max_frames": 500}
    assert covary.evaluate(model, data, evaluation)["recognition_error"] == 0


def write_jw11_file(directory, frame_count):
    rng = np.random.default_rng(0)
    acoustic = rng.normal(size=(273, frame_count))
    variables = {"MFCC": acoustic, "X": acoustic[:112], "P": rng.integers(39, size=frame_count)}
    savemat(directory / "JW11[numfr1=7,numfr2=7].mat", variables)
    return variables


def test_jw11_is_transposed_and_split_in_order(directory):
    variables = write_jw11_file(directory, 509)
    testing.check_dataset("xrmb_jw11")
    data = covary.load_dataset("xrmb_jw11")
    assert (len(data.train), len(data.tune), len(data.test)) == (300, 110, 99)
    assert np.allclose(stack_splits(data, "articulatory"), variables["X"].T)
    assert (stack_labels(data) == variables["P"]).all()


def test_optimizers_runs_its_jw11_table_only_if_the_file_is_present(directory):
    def run_rows(pattern):
        return covary.reproduce("optimizers", directory / "output", rows=pattern, verbose=False)

    with pytest.raises(FileNotFoundError, match="JW11"):
        run_rows("jw11/CCA")
    assert run_rows("jw*/CCA").empty
    write_jw11_file(directory, 1000)
    scores = run_rows("jw*/CCA").set_index("score")
    assert scores.value["canonical"] == pytest.approx(112, abs=0.01)  # X is a part of MFCC
    assert scores.published["canonical"] == 23.4


def test_mnist_halves_concatenate_to_the_original_images(monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(12, 28, 28), dtype=np.uint8)
    digits = np.arange(12) % 10
    monkeypatch.setattr(
        mnist_files, "read_idx", lambda name: images if "images" in name else digits
    )
    tune = covary.load_dataset("mnist_halves", flat=False).tune
    reassembled = np.concatenate([tune["left"][:], tune["right"][:]], axis=-1)
    assert np.allclose(reassembled[:, 0], images[10:] / 255)
    assert list(tune.side["label"]) == [0, 1]
    flat = covary.load_dataset("mnist_halves").tune
    assert (flat["right"][:] == tune["right"][:].reshape(2, 392)).all()
