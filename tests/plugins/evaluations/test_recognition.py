from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture

import covary

pytest.importorskip("rapidfuzz")

from covary_plugins.evaluations.mixtures import StateMixtures
from covary_plugins.evaluations.recogniser import Recogniser, find_runs
from covary_plugins.evaluations.recognition import Recognition, compute_error_rates

WORDS = [(0, 1), (1, 2, 0), (2, 0), (2, 1), (0, 2, 1)]
FAST_OPTIONS = {"frame": 9, "gaussians": 1, "scales": (0.5,)}


def make_utterances(seed, n_words=30, noise=0.1):
    """Sample words from HMMs of three states, whose mean frames are one-hot vectors."""
    rng = np.random.default_rng(seed)
    chains = [(3 * np.array(WORDS[n % 5])[:, None] + range(3)).ravel() for n in range(n_words)]
    paths = [chain.repeat(rng.integers(2, 7, len(chain))) for chain in chains]
    states, utterance = np.hstack(paths), np.arange(n_words).repeat(list(map(len, paths)))
    frames = np.eye(9)[states] + rng.normal(0, noise, (len(states), 9))
    return covary.Views([frames], {"label": states // 3, "utterance": utterance, "state": states})


def fit_recogniser(rows, units, states_per_unit=3, pass_count=4):
    options = {
        "states_per_unit": states_per_unit,
        "max_gaussians": 1,
        "pass_count": pass_count,
        "random_state": 0,
    }
    return Recogniser(rows["view0"], units, find_runs(rows.side["utterance"]), **options)


def test_edits_are_counted_by_type_over_all_references():
    references, hypotheses = (
        [(1, 2, 3), (4, 5), (6, 7, 8, 9), (1,)],
        [(1, 0, 3), (4, 7, 5), (6, 9), (1,)],
    )
    assert compute_error_rates(references, hypotheses) == {
        "recognition_error": 0.4,
        "recognition_accuracy": 0.6,
        "substitutions": 0.1,
        "deletions": 0.2,
        "insertions": 0.1,
    }


def test_mixture_log_likelihoods_match_scikit_learn():
    rng = np.random.default_rng(0)
    bimodal_frames = rng.normal(size=(200, 3)) + np.repeat([[-9], [9]], [50, 150], axis=0)
    few_frames, frames = rng.normal(size=(5, 3)), rng.normal(0, 5, (1500, 3))
    expected = [
        GaussianMixture(size, covariance_type="diag", reg_covar=0.01)
        .fit(state_frames)
        .score_samples(frames)
        for size, state_frames in [(2, bimodal_frames), (1, few_frames)]
    ]
    assert (
        pytest.approx(np.array(expected))
        == StateMixtures([bimodal_frames, few_frames], 2, 0).score_frames(frames).T
    )


def test_training_finds_the_planted_states_from_the_order_of_the_units_alone():
    rows = make_utterances(0)
    lengths = np.bincount(rows.side["utterance"])
    uniform_alignment = [
        np.take(w, np.arange(n) * len(w) // n) for w, n in zip(6 * WORDS, lengths, strict=True)
    ]
    assert (
        fit_recogniser(rows, np.hstack(uniform_alignment), pass_count=0).states
        == rows.side["state"]
    ).mean() < 0.8
    recogniser = fit_recogniser(rows, np.hstack(uniform_alignment))
    assert (recogniser.states == rows.side["state"]).all()
    assert recogniser.self_loop_probabilities == pytest.approx(
        1 - 1 / 4, abs=0.05
    )  # a state lasts four frames
    # Unit 0 is followed 6 times by 1, 6 times by 2, and ends 12 words.
    assert recogniser.bigram[0] == pytest.approx(np.array([1, 7, 7, 13]) / 28)


def test_decoding_matches_an_exhaustive_search():
    rows = make_utterances(0)
    model = fit_recogniser(rows, rows.side["label"], states_per_unit=2)

    def search_exhaustively(scores):
        def compute_log_probability(units, durations):
            states = (2 * np.array(units)[:, None] + range(2)).ravel()
            self_loops = model.self_loop_probabilities[states]
            language = np.log(model.bigram[[3, *units], [*units, 3]]).sum()
            transitions = np.log(self_loops ** (np.array(durations) - 1) * (1 - self_loops)).sum()
            return language + transitions + scores[range(6), states.repeat(durations)].sum()

        segmentations = {
            n: [d for d in product(range(1, 6), repeat=2 * n) if sum(d) == 6] for n in (1, 2)
        }
        segmentations[3] = [(1,) * 6]
        paths_and_durations = [
            (u, d)
            for n in segmentations
            for u in product(range(3), repeat=n)
            for d in segmentations[n]
        ]
        return max(paths_and_durations, key=lambda path: compute_log_probability(*path))[0]

    scores = np.random.default_rng(0).normal(0, 4, (12, 6, 6))
    expected = list(map(search_exhaustively, scores))
    assert len(set(map(len, expected))) > 1
    assert model.decode(np.vstack(scores), [6] * 12) == expected


@pytest.mark.parametrize("side", [("label", "utterance"), ("label",)])
def test_planted_words_are_recognised_and_an_unknown_unit_is_an_error(side):
    splits = [make_utterances(seed) for seed in range(3)]
    data = covary.Dataset(
        *(covary.Views(dict(s.items()), {k: s.side[k] for k in side}) for s in splits), 2
    )
    selection = slice(None)
    if "utterance" not in side:  # in one sequence, two consecutive equal units form one run
        selection = splits[2].side["utterance"] % 5 == 0
    data = replace(data, test=data.test[selection])
    assert covary.evaluate(None, data, Recognition(**FAST_OPTIONS))["recognition_error"] == 0
    labels = data.test.side["label"]
    renamed = covary.Views(data.test, {"phone": np.where(labels == 1, 7, labels)})
    scores = covary.evaluate(None, replace(data, test=renamed), Recognition(**FAST_OPTIONS))
    assert scores["substitutions"] == (4 / 12 if "utterance" in side else 1 / 2)


def test_codes_are_appended_to_the_middle_frame_and_the_baseline_has_it_alone():
    window, codes = np.arange(12.0).reshape(2, 6), np.array([[-1.0], [-2.0]])
    rows, evaluation = covary.Views([window]), Recognition(frame=2)
    assert evaluation.build_tandem_features(rows, codes).tolist() == [[2, 3, -1], [8, 9, -2]]
    assert evaluation.build_tandem_features(rows, window).tolist() == [[2, 3], [8, 9]]
    with pytest.raises(ValueError, match=r"'view0' has 6 columns.*odd number of frames of 3"):
        Recognition(frame=3).build_tandem_features(rows, codes)


def test_codes_that_encode_the_state_remove_errors_on_noisy_frames():
    data = covary.Dataset(*(make_utterances(seed, noise=2) for seed in range(3)), 2)
    evaluation = Recognition(**FAST_OPTIONS)
    assert covary.evaluate(None, data, evaluation)["recognition_error"] > 0.2
    scores = evaluation.measure(lambda rows: np.eye(9)[rows.side["state"]], data)
    assert scores["recognition_error"] == 0


def test_the_scale_is_chosen_on_the_tuning_rows():
    train, tune, test = (make_utterances(seed) for seed in range(3))
    # At a scale near 0 the recogniser outputs one unit per word, which these labels reward.
    constant_labels = covary.Views(tune, {"label": np.zeros(len(tune), int)})

    def compute_error(tune, *scales):
        evaluation = Recognition(**FAST_OPTIONS).replace(scales=scales)
        scores = covary.evaluate(None, covary.Dataset(train, tune, test, 2), evaluation)
        return scores["recognition_error"]

    assert compute_error(tune, 1e-6, 1) == 0
    assert compute_error(constant_labels, 1, 1e-6) == compute_error(tune, 1e-6) > 0.5
