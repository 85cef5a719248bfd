from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.special import log_expit, log_softmax
from torch import nn

import covary
from covary.testing import sample_views

VIEWS = covary.Views(dict(sample_views(200).items()))
NAMES = ["infonce", "siglip"]
CODES = np.random.default_rng(0).normal(size=(3, 12, 4))
GROUPS = np.array([0, 0, 0, 1, 1, 2, 3, 3, 3, 3, -1, -1])
FAST = {"epochs": 4, "batch_size": 50}


def compute_reference_loss(name, f, g, groups=None):
    """Evaluate the definition one row at a time, with temperature 0.5 and bias −3."""
    logits = f @ g.T / np.outer(np.linalg.norm(f, axis=1), np.linalg.norm(g, axis=1)) / 0.5
    terms = []
    for i in range(len(f)):
        is_positive = np.arange(len(f)) == i
        if groups is not None and groups[i] >= 0:
            is_positive = groups == groups[i]
        if name == "siglip":
            terms.append(-log_expit(np.where(is_positive, 1, -1) * (logits[i] - 3)).sum())
        else:
            terms += [-log_softmax(x)[is_positive].mean() for x in (logits[i], logits[:, i])]
    return np.mean(terms)


def make_loss(name, **options):
    options = {"temperature": 0.5} | ({"bias": -3} if name == "siglip" else {}) | options
    return covary.as_loss(name, widths=[4, 4, 4], side={"group": 4}, **options)


def make_model(objective, **options):
    options = {"encoders": "linear", "optimizer": FAST, "random_state": 0} | options
    return covary.Model(options.pop("n_components", 3), objective=objective, **options)


@pytest.mark.parametrize("learn_temperature", [False, True])
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("name", NAMES)
def test_loss_matches_its_formula(name, groups, learn_temperature):
    side = {} if groups is None else {"group": torch.tensor(groups)}
    positives = "group" if side else "row"
    loss = make_loss(name, positives=positives, learn_temperature=learn_temperature)
    expected = np.mean(
        [compute_reference_loss(name, f, g, groups) for f, g in combinations(CODES, 2)]
    )
    tolerance = 1e-7 if learn_temperature else 1e-12  # the parameter is float32
    assert loss(*torch.tensor(CODES), **side).item() == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_learned_temperature_is_trained_and_saved(name, tmp_path):
    objective = {"name": name, "temperature": 0.5, "learn_temperature": True}
    model = make_model(objective).fit(VIEWS)
    model.save(path := tmp_path / "model.safetensors")
    temperature = model.losses_[name].temperature
    assert abs(temperature - 0.5) > 0.005
    assert covary.load(path).losses_[name].temperature == temperature


def test_learned_temperature_decreases_to_its_lower_bound():
    loss = covary.as_loss("siglip", widths=[4, 4], learn_bias=False, bias=-200)
    optimizer = torch.optim.Adam(loss.parameters(), lr=1)
    for _ in range(50):
        optimizer.zero_grad()
        loss(*torch.tensor(CODES[[0, 0]])).backward()
        optimizer.step()
    assert 0.01 <= loss.losses[0].temperature < 0.011
    assert loss.losses[0].bias == -200


@pytest.mark.parametrize("name", NAMES)
def test_default_head_preserves_the_cosines_of_the_centred_outputs(name):
    model = make_model(name).fit(VIEWS)
    f, g = (z - z.mean(0) for z in model.encode(VIEWS, head=False).values())
    left, right = model.encode(VIEWS).values()
    np.testing.assert_allclose(left @ right.T, f @ g.T, atol=1e-5)


def test_a_closed_form_term_or_wider_outputs_still_get_a_whitening_head():
    wide_encoders = [nn.Linear(5, 4), nn.Linear(4, 4)]
    for model in make_model(["infonce", "cca"]), make_model("infonce", encoders=wide_encoders):
        codes = model.fit(VIEWS).transform(VIEWS)
        np.testing.assert_allclose(codes.std(0), np.ones(3), atol=1e-4)


def test_an_objective_can_declare_a_named_head():
    class Distance(covary.RowObjective):
        default_head = "pls"

        def loss(self, *codes):
            return (codes[0] - codes[1]).square().sum(1)

    declared, explicit = make_model(Distance), make_model(Distance, head="pls")
    np.testing.assert_array_equal(declared.fit_transform(VIEWS), explicit.fit_transform(VIEWS))


@pytest.mark.parametrize("name", NAMES)
def test_rows_of_one_group_get_similar_codes(name):
    # Both views have 4 columns that identify the group, and 4 that identify the row.
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    x = np.hstack([rng.normal(size=(60, 4))[groups], rng.normal(size=(300, 4))])
    views = covary.Views([x, x + 0.05 * rng.normal(size=x.shape)], side={"group": groups})
    optimizer = {"epochs": 30, "batch_size": 100, "learning_rate": 0.05, "holdout": 0}
    fractions = {}
    for positives in ("auto", "row"):
        objective = {"name": name, "positives": positives}
        model = make_model(objective, n_components=8, optimizer=optimizer).fit(views)
        codes = model.transform(views)
        fractions[positives] = codes.reshape(60, 5, 8).var(1).sum(1).mean() / codes.var(0).sum()
    assert fractions["auto"] < 0.1 < 0.3 < fractions["row"]


def test_coarse_groups_do_not_change_the_warmup():
    grouped = covary.Views(VIEWS, side={"group": np.arange(200) % 3})
    optimizer = FAST | {"holdout": 0, "warmup": {"fraction": 0.5}}
    model = covary.DCCAE(2, optimizer=optimizer, random_state=0)
    expected = model.fit(VIEWS).history_["infonce"].dropna()
    assert model.fit(grouped).history_["infonce"].dropna().tolist() == expected.tolist()
    model.set_params(optimizer__warmup={"objective": {"name": "infonce", "positives": "group"}})
    assert model.fit(grouped).history_["infonce"][0] != expected[0]


def test_coarse_groups_are_not_positives_and_a_missing_group_column_is_refused():
    sites = covary.Views(VIEWS, side={"group": np.arange(200) % 3})
    automatic, by_row, by_group = (
        make_model({"name": "infonce", "positives": positives}).fit(sites).history_["loss"].tolist()
        for positives in ("auto", "row", "group")
    )
    assert automatic == by_row != by_group
    with pytest.raises(ValueError, match="needs the side column 'group'"):
        make_model({"name": "siglip", "positives": "group"}).fit(VIEWS)
