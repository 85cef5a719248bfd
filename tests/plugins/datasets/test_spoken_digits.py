import shutil
import sys

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.spatial.distance import cdist

import covary
from covary_plugins.datasets.speech_frames import align_frames, compute_mfcc, stack_windows

pytest.importorskip("kaldi_native_fbank")
pytest.importorskip("dtaidistance")

SPEAKERS = ["ann", "bob", "cy", "di", "ed"]
MIDDLE_FRAME = slice(117, 156)


def make_waveform(digit, seed):
    rng = np.random.default_rng(seed)
    time = np.arange(rng.integers(1500, 2500)) / 8000
    tone = np.sin(2 * np.pi * (400 + 600 * digit) * time * (1 + 2 * time))
    return (5000 * tone + rng.normal(0, 300, len(time))).astype(np.int16)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("COVARY_DATA", str(tmp_path))
    directory = tmp_path / "fsdd/recordings"
    directory.mkdir(parents=True)
    for seed, (speaker, digit, take) in enumerate(np.ndindex(5, 2, 2)):
        wavfile.write(
            directory / f"{digit}_{SPEAKERS[speaker]}_{take}.wav", 8000, make_waveform(digit, seed)
        )
    return directory


def test_mfccs_have_the_log_energy_and_its_deltas_and_trim_silence():
    crescendo = (-1.0) ** np.arange(4000) * 1000 * np.exp(np.arange(4000) / 4000)
    frames = compute_mfcc(crescendo, 8000)
    assert frames.shape == (1 + (4000 - 200) // 80, 39)
    assert frames[0, 0] == pytest.approx(np.log(200 * crescendo[:200].var()), abs=1e-4)
    assert frames[4:-4, 13] == pytest.approx(2 * 80 / 4000, abs=1e-4)
    assert frames[4:-4, 26] == pytest.approx(0, abs=1e-4)
    assert (
        0 < len(compute_mfcc(np.pad(crescendo, 4000), 8000)) - len(frames) <= 4
    )  # those that overlap it


def test_windows_are_centred_and_repeat_the_edge_frames():
    frames = np.array([[1, 10], [2, 20], [3, 30]])
    assert stack_windows(frames, 3).tolist() == [
        [1, 10, 1, 10, 2, 20],
        [1, 10, 2, 20, 3, 30],
        [2, 20, 3, 30, 3, 30],
    ]


def test_alignment_inverts_a_known_time_warp():
    frames = np.random.default_rng(0).normal(size=(6, 39))
    slow, fast = np.repeat(range(6), [1, 5, 1, 3, 1, 1]), np.repeat(range(6), [3, 1, 1, 1, 4, 2])
    assert list(fast[align_frames(frames[slow], frames[fast])]) == list(slow)
    assert list(align_frames(frames, frames[slow])) == [0, 3, 6, 8, 10, 11]


@pytest.mark.parametrize("fold", [0, 4])
def test_partners_have_the_same_digit_and_another_training_speaker(directory, fold):
    data = covary.load_dataset("spoken_digits", fold=fold)
    assert set(data.test.side["group"]) == {SPEAKERS[fold]}
    assert set(data.tune.side["group"]) == {SPEAKERS[(fold + 1) % 5]}
    assert set(data.train.side["group"]) == set(SPEAKERS) - {*(2 * SPEAKERS)[fold : fold + 2]}
    for rows in (data.train, data.tune, data.test):
        distances = cdist(rows["partner"], data.train["acoustic"])
        assert not distances.min(axis=1).any()
        source = data.train[distances.argmin(axis=1)].side
        assert (source["label"] == rows.side["label"]).all()
        assert (source["group"] != rows.side["group"]).all()


def test_features_and_recogniser_can_have_different_speakers(directory):
    data = covary.load_dataset("spoken_digits", feature_speakers=[0, 2], recogniser_speakers=[1])
    assert set(data.train.side["group"]) == {"cy", "ed"}
    assert set(data.evaluation_train.side["group"]) == {"di"}
    assert not cdist(data.train["partner"], data.train["acoustic"]).min(axis=1).any()
    with pytest.raises(ValueError, match=r"3 training speakers.*\[3\]"):
        covary.load_dataset("spoken_digits", recogniser_speakers=[3])


def test_training_rows_do_not_depend_on_the_tuning_and_test_speakers(directory):
    before = covary.load_dataset("spoken_digits")
    for speaker in SPEAKERS[:2]:
        wavfile.write(directory / f"0_{speaker}_0.wav", 8000, make_waveform(3, 99))
    after = covary.load_dataset("spoken_digits")
    assert all(np.array_equal(before.train[v], after.train[v]) for v in ("acoustic", "partner"))
    assert not np.array_equal(before.test["acoustic"], after.test["acoustic"])


def test_frames_are_normalised_by_speaker_and_carry_their_words_phones(directory):
    train = covary.load_dataset("spoken_digits", takes=1).train
    for speaker in SPEAKERS[2:]:
        speaker_frames = train["acoustic"][train.side["group"] == speaker, MIDDLE_FRAME]
        assert speaker_frames.mean(axis=0) == pytest.approx(0, abs=1e-5)
        assert speaker_frames.std(axis=0) == pytest.approx(1, abs=1e-5)
    words = [train.side["phone"][train.side["utterance"] == n] for n in range(6)]
    assert sum(map(len, words)) == len(train)
    assert [" ".join(dict.fromkeys(word)) for word in words] == 3 * ["Z IH R OW"] + 3 * ["W AH N"]


def test_a_clone_and_both_archives_give_the_same_rows(directory, tmp_path):
    expected = covary.load_dataset("spoken_digits").train["partner"]
    shutil.make_archive(tmp_path / "tar/fsdd/recordings", "gztar", directory.parent)
    clone = tmp_path / "clone/free-spoken-digit-dataset"
    shutil.copytree(directory.parent, clone)
    shutil.make_archive(tmp_path / "zip/free-spoken-digit-dataset-master", "zip", clone.parent)
    with pytest.MonkeyPatch.context() as patch:
        for root in ("tar", "clone", "zip"):
            patch.setenv("COVARY_DATA", str(tmp_path / root))
            assert np.array_equal(covary.load_dataset("spoken_digits").train["partner"], expected)
        patch.setenv("COVARY_DATA", str(tmp_path / "tar"))
        archive = tmp_path / "tar/fsdd/recordings.tar.gz"
        archive.write_bytes(archive.read_bytes()[:9000])
        with pytest.raises(ValueError, match="truncated or corrupt archive"):
            covary.load_dataset("spoken_digits")
        archive.unlink()
        with pytest.raises(FileNotFoundError, match="directory named fsdd"):
            covary.load_dataset("spoken_digits")


@pytest.mark.parametrize(
    ("name", "rate", "samples", "message"),
    [
        ("0_ann_0", 8000, np.ones((900, 2), np.int16), "0_ann_0.wav.*several channels"),
        ("0_ann_0", 8000, np.ones(50, np.int16), "0_ann_0.wav.*shorter than one frame"),
        ("0_ann_0", 8000, np.full(900, np.nan, np.float32), "0_ann_0.wav.*NaN"),
        ("0_ann_0", 16000, make_waveform(0, 0), r"rates \[8000, 16000\]"),
        ("7_cy_0", 8000, make_waveform(0, 0), "cy's digit 7 has no partner"),
    ],
)
def test_invalid_recordings_are_rejected(directory, name, rate, samples, message):
    wavfile.write(directory / f"{name}.wav", rate, samples)
    with pytest.raises(ValueError, match=message):
        covary.load_dataset("spoken_digits")


def test_errors_name_an_invalid_fold_a_corrupt_file_and_a_missing_library(directory, monkeypatch):
    with pytest.raises(ValueError, match=r"fold=5 and the speakers \['ann'"):
        covary.load_dataset("spoken_digits", fold=5)
    (directory / "1_di_1.wav").write_text("<html>")
    with pytest.raises(ValueError, match=r"Cannot use 1_di_1\.wav"):
        covary.load_dataset("spoken_digits")
    monkeypatch.setitem(sys.modules, "kaldi_native_fbank", None)
    with pytest.raises(ImportError, match=r"needs kaldi_native_fbank.*covary\[speech\]"):
        covary.load_dataset("spoken_digits", takes=1)
