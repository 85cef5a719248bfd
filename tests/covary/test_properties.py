"""Seeded properties of the closed-form methods, on shapes and options drawn at random."""

import numpy as np
import pytest
from cases import (
    CLOSED_FORM,
    STREAMING,
    assert_same_codes,
    get_fixed_options,
    make_fast_model,
    parametrize_methods,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import covary
from covary.testing import sample_views

SAMPLES = st.builds(
    sample_views,
    n_rows=st.integers(15, 60),
    widths=st.tuples(st.integers(2, 70), st.integers(2, 8)),
    seed=st.integers(0, 999),
)
few_examples = settings(max_examples=5)


@parametrize_methods(CLOSED_FORM)
@few_examples
@given(views=SAMPLES, seed=st.integers(0, 999))
def test_units_offsets_and_order_change_nothing(name, views, seed):
    rng, (x, y) = np.random.default_rng(seed), views.values()
    rows, columns = rng.permutation(len(x)), rng.permutation(x.shape[1])
    moved = ((x + rng.normal(0, 100)) * 10 ** rng.uniform(-5, 5, x.shape[1]))[:, columns]
    model = make_fast_model(name).fit([moved[rows], y[rows]])
    assert_same_codes(make_fast_model(name).fit([x, y]), [x, y], model, [moved, y], atol=1e-4)


@parametrize_methods(CLOSED_FORM)
@few_examples
@given(views=SAMPLES)
def test_chunked_equals_whole_and_saved_equals_live(name, views, tmp_path_factory):
    unchunked = make_fast_model(name).fit(views)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("covary.data.arrays._MAX_CHUNK_ROWS", 7)
        assert_same_codes(unchunked, views, make_fast_model(name).fit(views), views, atol=1e-4)
    unchunked.save(path := tmp_path_factory.mktemp("models") / "model.safetensors")
    assert_same_codes(unchunked, views, covary.load(path, custom=[type(unchunked)]), views, atol=0)


@parametrize_methods(STREAMING)
@few_examples
@given(views=SAMPLES, size=st.integers(1, 30))
def test_partial_fits_equal_one_fit(name, views, size):
    model = make_fast_model(name, **get_fixed_options(name))
    for start in range(0, len(views), size):
        model.partial_fit(views[start : start + size])
    assert_same_codes(
        make_fast_model(name, **get_fixed_options(name)).fit(views), views, model, views, atol=1e-4
    )


# The first two draw among rows. The others count each row once, to find outliers or neighbours.
# gfa counts copies as evidence where under 15 rows are distinct, and is tested on more elsewhere.
@parametrize_methods(
    [name for name in CLOSED_FORM if name not in ("nkcca", "fkcca", "robustcca", "ncca", "gfa")]
)
@few_examples
@given(views=SAMPLES, seed=st.integers(0, 999))
def test_a_whole_weight_is_a_repeated_row(name, views, seed):
    counts = np.random.default_rng(seed).integers(0, 4, len(views))
    counts[:8] = 1
    repeated = make_fast_model(name, **get_fixed_options(name)).fit(
        views[np.repeat(np.arange(len(views)), counts)]
    )
    weighted = make_fast_model(name, **get_fixed_options(name)).fit(views, sample_weight=counts)
    assert_allclose(weighted.correlations_, repeated.correlations_, atol=1e-5)
