import numpy as np
import pytest
import torch
from scipy.special import log_softmax

import covary

Supervised = covary.objectives.Supervised
RNG = np.random.default_rng(0)
LABEL = RNG.integers(4, size=1500)
X, Y = (0.55 * RNG.normal(size=(4, 40))[LABEL] + RNG.normal(size=(1500, 40)) for _ in "xy")
NAMES = np.array(["owl", "ant", "yak", "elk"], dtype=object)


def fit_model(labels, classes, other_terms=(), epochs=3, **options):
    objective = [*other_terms, Supervised(classes=classes)]
    optimizer = {"epochs": epochs, "batch_size": 100, "learning_rate": 0.02}
    model = covary.Model(
        3, encoders="linear", objective=objective, optimizer=optimizer, random_state=0, **options
    )
    return model.fit([X[: len(labels)], Y[: len(labels)]], labels)


def test_the_value_is_the_mean_over_labelled_rows_however_they_are_chunked():
    loss = fit_model(LABEL[:50], None).losses_["supervised"]
    codes = {"view0": torch.tensor(X[:20, :3]), "view1": torch.tensor(Y[:20, :3])}
    labels = torch.tensor(np.where(np.arange(20) < 7, LABEL[:20], -1))
    expected = [
        -log_softmax(layer(z.float()).detach().numpy(), 1)[range(7), LABEL[:7]].mean()
        for layer, z in zip(loss.layers, codes.values(), strict=True)
    ]
    chunks = [
        loss.statistics(covary.Batch({v: z[s] for v, z in codes.items()}, {}, {"label": labels[s]}))
        for s in (slice(start, start + 5) for start in range(0, 20, 5))
    ]
    pooled = {key: sum(chunk[key] for chunk in chunks) / 4 for key in chunks[0]}
    assert loss.value(pooled).item() == pytest.approx(np.mean(expected), rel=1e-5)
    unlabelled = loss.value(chunks[-1])
    assert unlabelled == 0
    assert not any(
        gradient.any() for gradient in torch.autograd.grad(unlabelled, [*loss.parameters()])
    )


def test_with_few_labels_cca_regularises_the_classifier():
    sparse_labels = np.where(np.arange(1000) < 20, LABEL[:1000], -1)
    supervised_accuracy, combined_accuracy = (
        np.mean(
            Supervised.predict(fit_model(sparse_labels, range(4), other_terms, 60), X[1000:])
            == LABEL[1000:]
        )
        for other_terms in ([], ["cca"])
    )
    assert combined_accuracy > max(0.9, supervised_accuracy + 0.15)


@pytest.mark.parametrize(
    ("classes", "unknown"),
    [(NAMES, None), (NAMES, np.nan), (NAMES, -1), (np.array([30, 10, 7, 20]), -1)],
)
def test_one_view_gives_the_users_own_labels_after_loading(classes, unknown, tmp_path):
    labels = classes[LABEL[:600]]
    labels[::2] = unknown
    fit_model(labels, classes, epochs=10).save(tmp_path / "model")
    loaded = covary.load(tmp_path / "model")
    assert np.mean(Supervised.predict(loaded, {"view1": Y[600:]}) == classes[LABEL[600:]]) > 0.8
    table = Supervised.probabilities(loaded, [X, Y])
    assert list(table) == sorted(classes)
    np.testing.assert_allclose(table.sum(axis=1), 1)


def test_a_dropped_row_gets_no_label():
    incomplete = X[:2].copy()
    incomplete[0, 0] = np.nan
    first, second = Supervised.predict(fit_model(LABEL[:50], range(4), missing="drop"), incomplete)
    assert first is None
    assert second in range(4)


def test_missing_or_inconsistent_classes_are_refused():
    with pytest.raises(ValueError, match="lists the distinct labels"):
        Supervised.predict(fit_model(LABEL[:50], None), X)
    with pytest.raises(ValueError, match="lists 3 labels, and the training rows have 4"):
        fit_model(LABEL[:50], range(3))
    with pytest.raises(ValueError, match="two classes or more"):
        fit_model(np.full(50, -1), None)
