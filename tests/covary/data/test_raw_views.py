"""Raw views: items that only their encoder understands."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from torch import nn
from torch.nn.utils.rnn import pack_sequence

import covary
from covary import RawView

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(1, 12, size=(240, 3))
TEXTS = [f"{'a' * a}{'b' * b}{'c' * c} {i}" for i, (a, b, c) in enumerate(COUNTS)]
VECTORS = COUNTS @ RNG.normal(size=(3, 5)) + 0.1 * RNG.normal(size=(240, 5))


class LetterCounter(nn.Module):
    """Counts the letters of strings or paths, and records how many items it has encoded."""

    item_count = 0

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.2), requires_grad=False)

    def forward(self, texts):
        LetterCounter.item_count += len(texts)
        counts = [[str(text).count(letter) for letter in "abc"] for text in texts]
        return torch.tensor(counts, device=self.scale.device) * self.scale


def make_encoder():
    torch.manual_seed(0)
    return nn.Sequential(LetterCounter(), nn.Linear(3, 2))


def make_model(encoder=None, **options):
    optimizer = {"epochs": 6, "batch_size": 40, "learning_rate": 0.1}
    options = {"optimizer": optimizer, "random_state": 0} | options
    return covary.Model(2, encoders=[encoder or make_encoder(), "linear"], **options)


@pytest.fixture(scope="module")
def fitted():
    return make_model().fit({"text": RawView(TEXTS), "vector": VECTORS})


@pytest.mark.parametrize("items", [TEXTS, [Path(t) for t in TEXTS], np.array(TEXTS)])
def test_a_frozen_encoder_of_strings_equals_cca_of_its_features(items):
    model = covary.Model(2, encoders=[LetterCounter(), "identity"], objective={"cca": {"ridge": 0}})
    expected = covary.CCA(2, ridge=0).fit([COUNTS, VECTORS]).correlations_
    assert_allclose(model.fit([RawView(items), VECTORS]).correlations_, expected, atol=1e-6)


@pytest.mark.parametrize("optimizer", ["stochastic", "noi", "lbfgs"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_optimizer_trains_on_a_raw_view(optimizer):
    options = {} if optimizer == "lbfgs" else {"batch_size": 40, "learning_rate": 0.05}
    model = make_model(optimizer={"name": optimizer, "epochs": 12, **options})
    model.fit([RawView(TEXTS[:200]), VECTORS[:200]])
    assert model.correlations([RawView(TEXTS[200:]), VECTORS[200:]]).min() > 0.95


def test_dicts_of_tensors_reach_the_encoder_uncast_under_bfloat16():
    received = set()

    class Recorder(nn.Linear):
        def forward(self, batch):
            received.add((batch["ids"].dtype, batch["x"].dtype, int(batch["ids"].min())))
            return super().forward(batch["x"].float())

    items = [{"ids": torch.tensor([2**40 + 1]), "x": torch.tensor(row)} for row in VECTORS]
    model = make_model(Recorder(5, 2), optimizer={"epochs": 1, "precision": "bfloat16"})
    model.fit([RawView(items), VECTORS])
    assert received == {(torch.int64, torch.float64, 2**40 + 1)}


def test_a_saved_model_gives_the_same_codes(fitted, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    loaded = covary.load(tmp_path / "model.safetensors", custom=[make_encoder()])
    expected = fitted.transform(RawView(TEXTS[:5]))
    assert_array_equal(loaded.transform(RawView(TEXTS[:5])), expected)
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(RawView(TEXTS[:5])), expected)
    assert_allclose(loaded.to_module()(TEXTS[:5]), expected, atol=1e-5)


def test_the_summary_describes_only_numeric_columns(fitted):
    summary = fitted.summary()
    assert "text (raw items)" in summary
    assert set(summary.variance.index.get_level_values("view")) == {"vector"}
    both = covary.Model(2, encoders=LetterCounter()).fit([RawView(TEXTS), RawView(TEXTS)])
    assert both.summary().variance.empty


def test_a_report_leaves_out_the_columns_of_a_raw_view(fitted, tmp_path):
    covary.report(fitted, [RawView(TEXTS), VECTORS], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Reconstructions of vector" in page
    assert "Reconstructions of text" not in page
    with pytest.raises(ValueError, match="no columns to plot"):
        covary.plots.loadings(fitted, view="text")


def test_a_numeric_view_is_predicted_from_a_raw_one(fitted):
    predicted = fitted.predict(RawView(TEXTS))
    assert np.corrcoef(predicted.ravel(), VECTORS.ravel())[0, 1] > 0.9
    with pytest.raises(ValueError, match="no columns to predict"):
        fitted.predict({"vector": VECTORS})


def test_frozen_layers_run_once_for_each_item():
    counts = []
    for epochs in (1, 8):
        LetterCounter.item_count = 0
        make_model(optimizer={"epochs": epochs}).fit([RawView(TEXTS), VECTORS])
        counts.append(LetterCounter.item_count)
    assert counts[0] == counts[1] < 1.1 * len(TEXTS)


def test_cached_features_train_as_recomputed_ones_do(fitted, monkeypatch):
    monkeypatch.setattr("covary.network.frozen_features.can_cache", lambda *_: False)
    recomputed = make_model().fit([RawView(TEXTS), VECTORS])
    assert_allclose(recomputed.history_["loss"], fitted.history_["loss"], rtol=1e-6)


def test_an_augmented_view_is_encoded_again_in_each_epoch():
    def add_letters(texts):
        return [text + "a" * int(torch.randint(2, ())) for text in texts]

    LetterCounter.item_count = 0
    make_model(optimizer={"epochs": 8}).fit([RawView(TEXTS, add_letters), VECTORS])
    assert LetterCounter.item_count > 8 * len(TEXTS)


def test_duplicate_items_form_one_sampling_unit():
    model = make_model().fit([RawView(TEXTS * 2), np.tile(VECTORS, (2, 1))])
    assert model.fitted_.network.layout.unit_count == len(TEXTS)


def test_validation_items_must_be_unseen():
    with pytest.raises(ValueError, match="40 of its 80 rows are also training rows"):
        make_model().fit(
            [RawView(TEXTS[:200]), VECTORS[:200]], validation=[RawView(TEXTS[160:]), VECTORS[160:]]
        )


def test_the_rows_order_does_not_change_the_folds():
    def score_folds(order):
        model = covary.Model(2, encoders=[LetterCounter(), "identity"])
        return model.fit([RawView(TEXTS)[order], VECTORS[order]]).heldout_correlations_

    assert_allclose(score_folds(np.arange(240)), score_folds(RNG.permutation(240)), atol=1e-9)


def test_scikit_learn_splits_raw_views():
    views = covary.Views([RawView(TEXTS), VECTORS])
    model = covary.Model(2, encoders=[LetterCounter(), "identity"])
    assert cross_val_score(model, views, cv=2).min() > 1.9


def test_a_series_is_matched_by_label():
    texts = RawView(pd.Series(TEXTS)[::-1])
    views = covary.Views({"vector": pd.DataFrame(VECTORS), "text": texts})
    assert views["text"][7] == TEXTS[7]
    with pytest.raises(ValueError, match="lacks 40 rows"):
        covary.Views([pd.DataFrame(VECTORS), texts[:200]], join="outer")


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_another_view_may_have_missing_values(missing):
    vectors = VECTORS.copy()
    vectors[:20] = np.nan
    model = make_model(missing=missing).fit([RawView(TEXTS), vectors])
    assert model.correlations([RawView(TEXTS[20:]), VECTORS[20:]]).min() > 0.9
    assert np.isfinite(model.transform(RawView(TEXTS))).all()


def test_a_checkpoint_refuses_other_items(tmp_path):
    model = make_model(checkpoint=tmp_path / "checkpoint").fit([RawView(TEXTS), VECTORS])
    with pytest.raises(ValueError, match="other data"):
        model.fit([RawView([*TEXTS[:-1], "abc"]), VECTORS])


def make_sequences(count, max_length, seed):
    rng = np.random.default_rng(seed)
    levels, lengths = rng.normal(size=(count, 2)), rng.integers(2, max_length, count)
    noise = [0.3 * rng.normal(size=(length, 2)) for length in lengths]
    return [1e6 + level + each for level, each in zip(levels, noise, strict=True)], levels


def test_recurrent_takes_any_length(tmp_path):
    sequences, levels = make_sequences(200, 9, 0)
    model = make_model({"name": "recurrent", "bidirectional": True})
    model.fit([RawView(sequences), levels]).save(tmp_path / "model")
    longer, levels = make_sequences(50, 30, 1)
    assert model.correlations([RawView(longer), levels]).min() > 0.8
    codes = model.transform(RawView(longer))
    assert_allclose(model.transform(RawView(longer[3:4])), codes[3:4], atol=1e-4)
    assert_allclose(covary.load(tmp_path / "model").transform(RawView(longer)), codes)

    def pack(items):
        return pack_sequence([torch.tensor(item) for item in items], enforce_sorted=False)

    assert_allclose(model.transform(RawView(longer, pack)), codes, atol=1e-4)
    with pytest.raises(ValueError, match=r"shape \(steps, 2\)"):
        model.transform(RawView([np.ones((4, 3))]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RawView("text"), "not a str"),
        (lambda: RawView(iter(TEXTS)), "needs a sequence"),
        (lambda: RawView(["a", None]), "Item 1 of a RawView is None"),
        (lambda: covary.CCA().fit([RawView(TEXTS), VECTORS]), "identity cannot read"),
        (lambda: make_model().fit({"a": TEXTS, "b": VECTORS}), "use covary.RawView"),
        (lambda: make_model("recurrent").fit([RawView(TEXTS), VECTORS]), "to be arrays"),
        (lambda: make_model(nn.Linear(3, 2)).fit([RawView(TEXTS), VECTORS]), "here a list"),
        (lambda: make_model(nn.Identity()).fit([RawView(TEXTS), VECTORS]), "but gave list"),
        (
            lambda: make_model(objective="reconstruction").fit([RawView(TEXTS), VECTORS]),
            "cannot be reconstructed",
        ),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_fitted_view_keeps_its_kind(fitted):
    with pytest.raises(ValueError, match="fitted as a raw view"):
        fitted.transform(VECTORS)
    with pytest.raises(ValueError, match="cannot be a raw view"):
        fitted.transform({"vector": RawView(TEXTS)})
