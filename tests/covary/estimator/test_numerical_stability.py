"""Awkward numbers, for every registered method that they can reach."""

import numpy as np
import pandas as pd
import pytest
from cases import (
    CLOSED_FORM,
    KERNEL,
    LINEAR,
    METHODS,
    RIDGED,
    TEXTBOOK,
    assert_same_codes,
    get_method_class,
    make_fast_model,
    make_two_factor_data,
    parametrize_methods,
)
from numpy.testing import assert_allclose

import covary

X, Y, LABEL = make_two_factor_data()


@parametrize_methods(METHODS)
@pytest.mark.parametrize("units", [[1, 1e4, 1, 1, 1], np.logspace(-6, 6, 5)])
def test_units_and_offsets_change_nothing(name, units):
    views = [(X + 50) * units, Y - 1000]
    plain, model = make_fast_model(name).fit([X, Y], LABEL), make_fast_model(name).fit(views, LABEL)
    assert_same_codes(plain, [X, Y], model, views, atol=1e-4)


@parametrize_methods(TEXTBOOK)
def test_wild_units_lose_nothing_even_unscaled(name):
    model = make_fast_model(name, scale=False).fit([X * np.logspace(-6, 6, 5), Y])
    assert_allclose(model.correlations_, make_fast_model(name).fit([X, Y]).correlations_, atol=1e-9)


@parametrize_methods(METHODS)
def test_float32_with_a_large_mean_is_as_float64(name):
    x, y, label = make_two_factor_data(20_000 if name in LINEAR else 200)
    single = [(x + 1e6).astype(np.float32), (y + 1e6).astype(np.float32)]
    double = [view.astype(np.float64) - 1e6 for view in single]
    fits = [make_fast_model(name).fit(views, label) for views in (double, single)]
    assert_same_codes(fits[0], double, fits[1], single, atol=1e-4)


@parametrize_methods(CLOSED_FORM)
def test_a_constant_column_changes_nothing(name):
    views = [np.c_[X, np.full(200, 0.1)], Y]
    assert_same_codes(
        make_fast_model(name).fit([X, Y]), [X, Y], make_fast_model(name).fit(views), views
    )


@parametrize_methods(TEXTBOOK)
@pytest.mark.parametrize("kind", ["duplicate", "one-hot"])
def test_redundant_columns_change_nothing(name, kind):
    one_hot = np.eye(4)[LABEL]
    base = np.c_[X, one_hot[:, :3]]
    extra = X[:, 2] if kind == "duplicate" else one_hot[:, 3]
    plain, model = (make_fast_model(name, 4).fit([x, Y]) for x in (base, np.c_[base, extra]))
    assert_allclose(model.correlations_, plain.correlations_, atol=1e-7)


@parametrize_methods(METHODS)
def test_a_constant_view_is_named(name):
    with pytest.raises(ValueError, match="'flat' is constant"):
        make_fast_model(name).fit({"x": X, "flat": np.full((200, 3), 0.1)}, LABEL)


@parametrize_methods(TEXTBOOK)
@pytest.mark.parametrize("form", [lambda y: y[:, None], np.asarray, pd.Series])
def test_one_column_gives_the_multiple_correlation(name, form):
    design = np.c_[X, np.ones(200)]
    fitted = design @ np.linalg.lstsq(design, Y[:, 0])[0]
    model = make_fast_model(name, None).fit(X, form(Y[:, 0]))
    assert_allclose(model.correlations_, [np.corrcoef(fitted, Y[:, 0])[0, 1]], atol=1e-9)


@parametrize_methods(METHODS)
def test_every_method_takes_one_column(name):
    model = make_fast_model(name, None).fit([X, Y[:, 0]], LABEL)
    assert np.isfinite(model.transform(X)).all()


# A regression's components are limited by the predictors alone, and gfa's count is only a maximum.
@parametrize_methods([name for name in LINEAR if name not in ("plsregression", "gfa")])
@pytest.mark.parametrize("y", [Y, np.c_[Y, Y]])
def test_too_many_components_gives_the_most_possible(name, y):
    with pytest.raises(ValueError, match="at most 4"):
        make_fast_model(name, 5).fit([X, y])


@parametrize_methods([name for name in LINEAR if make_fast_model(name).output == "concat"])
def test_many_views_are_not_capped_by_the_narrowest(name):
    model = make_fast_model(name, 3).fit([X, Y, X[:, :1] + Y[:, :1] ** 2])
    assert np.linalg.matrix_rank(model.encode([X])["view0"]) == 3


@parametrize_methods(CLOSED_FORM)
@pytest.mark.parametrize("seed", [0, 1])
def test_wide_noise_gets_a_ridge_and_holds_nothing_out(name, seed):
    rng = np.random.default_rng(seed)
    noise = [rng.normal(size=(30, 60)), rng.normal(size=(30, 50))]
    model = get_method_class(name)(2).fit(noise)
    assert "nothing held out" in model.summary()
    if name in RIDGED:
        assert min(model.ridge_.values()) > 0
        with pytest.raises(ValueError, match="would be 1"):
            get_method_class(name)(2, ridge=0).fit(noise)


@parametrize_methods(CLOSED_FORM)
def test_the_stronger_pair_comes_first(name):
    x, noise = np.random.default_rng(0).normal(size=(2, 400, 2))
    y = x * [0.3, 0.9] + noise * np.sqrt([0.91, 0.19])
    model = make_fast_model(name).fit([x, y])
    assert model.correlations_[0] > max(0.85, model.correlations_[1])
    weak, strong = abs(np.corrcoef(model.transform(x)[:, 0], x.T)[0, 1:])
    assert weak < 0.1
    assert strong > 0.95 or name in KERNEL  # which may take any function of the stronger column


@parametrize_methods(CLOSED_FORM)
def test_the_order_of_rows_and_columns_changes_nothing(name):
    rows, columns = np.random.default_rng(0).permutation(200), [3, 0, 4, 2, 1]
    options = {"rank": 40} if get_method_class(name)().get_params().get("rank") else {}
    plain = get_method_class(name)(2, **options).fit([X, Y])
    model = get_method_class(name)(2, **options).fit([X[rows][:, columns], Y[rows, ::-1]])
    assert_same_codes(plain, [X, Y], model, [X[:, columns], Y[:, ::-1]], atol=1e-5)


@parametrize_methods(KERNEL)
@pytest.mark.parametrize("scale", [True, False])
def test_kernel_widths_follow_the_data(name, scale):
    moved = [100 * X, Y + 100]
    plain, model = (
        make_fast_model(name, width="auto", scale=scale).fit(v) for v in ([X, Y], moved)
    )
    assert_same_codes(plain, [X, Y], model, moved, atol=1e-5)


def test_six_views_fit_where_their_tensor_would_take_125_gigabytes():
    views = list(np.random.default_rng(0).normal(size=(6, 100, 50)))
    assert covary.TCCA(2).fit(views).transform(views).shape == (100, 12)


def test_rarely_lit_columns_are_not_blown_up():
    x, y, _ = make_two_factor_data(2000)
    rare = np.c_[x, np.arange(2000) == 7]
    seen = []
    module = covary.encoders.MLP().settle(info := covary.ViewInfo("", (6,), 9, 2, True)).build(info)
    module.register_forward_pre_hook(lambda _, rows: seen.append(float(rows[0].abs().max())))
    make_fast_model("dcca", encoders=[module, "mlp"]).fit([rare, y])
    assert 1 < max(seen) <= 5 + 1e-5  # standardised, the one lit row would be 45
