"""`covary fit` gives the model that the same call in Python gives."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covary

FIT = "fit gene.csv --id mouse lipid.csv"
DEEP = f"{FIT} --method dcca --seed 0 --set encoders__hidden=[8] --set optimizer__epochs=3"


def test_files_are_joined_fitted_and_saved(covary_command, mice):
    out = covary_command(
        f"{FIT} --method cca --n-components 3 --set ridge=0.5 -o m.safetensors"
    ).out
    saved, direct = covary.load("m.safetensors"), covary.CCA(3, ridge=0.5).fit(mice)
    assert_allclose(saved.correlations_, direct.correlations_, rtol=1e-12)
    assert f"{direct.correlations_[0]:.4f}" in out


def test_the_default_name_never_overwrites(covary_command, mice):
    Path("cca.safetensors").write_text("existing")
    assert "cca-2.safetensors" in covary_command(f"{FIT} --method cca").out
    assert Path("cca.safetensors").read_text() == "existing"
    assert covary.load("cca-2.safetensors").views_ == ["gene", "lipid"]


def test_settings_are_toml_or_bare_words(covary_command, mice):
    covary_command(f"{DEEP} --set scale=false --set output=mean --checkpoint progress.ckpt")
    model = covary.load("dcca.safetensors")
    assert (model.scale, model.output, model.random_state) == (False, "mean", 0)
    assert len(model.history_) == 3


def test_flags_override_a_recipe(covary_command, mice):
    Path("mine.toml").write_text('n_components = 3\nencoders = "identity"\nscale = false\n')
    covary_command(f"{FIT} --recipe mine.toml --n-components 1")
    model = covary.load("mine.safetensors")
    assert (model.n_components_, model.scale) == (1, False)


def test_validation_files_are_matched_by_their_columns(covary_command, mice):
    later = {view: 1.5 * table[:30].add_prefix("new", axis=0) for view, table in mice.items()}
    later["lipid"].join(later["gene"]).to_csv("later.csv")
    covary_command(f"{FIT} --method cca --validation later.csv")
    model = covary.load("cca.safetensors")
    assert_allclose(model.heldout_correlations_, model.correlations(later), rtol=1e-12)


def test_rows_that_a_file_lacks_need_the_missing_flag(covary_command, mice):
    mice["lipid"][5:].to_csv("lipid.csv")
    assert "--missing drop" in covary_command(f"{FIT} --method cca", status=1).err
    covary_command(f"{FIT} --method cca --missing drop")
    direct = covary.CCA().fit({view: table[5:] for view, table in mice.items()})
    assert_allclose(covary.load("cca.safetensors").correlations_, direct.correlations_, rtol=1e-12)


def test_a_data_set_provides_its_components_tuning_rows_and_scores(covary_command, mice):
    class Mice(covary.DataSource):
        def load(self):
            views = covary.Views(mice, {"label": np.sign(mice["gene"]["g0"])})
            return covary.Dataset(views[:40], views[40:60], views[60:], 3, ("svm",))

    covary.register("mice", Mice)
    try:
        out = covary_command("fit --method cca --dataset mice").out
    finally:
        covary.registry.unregister("datasets", "mice")
    model, data = covary.load("cca-mice.safetensors"), Mice().load()
    assert model.n_components_ == 3
    assert_allclose(model.heldout_correlations_, model.correlations(data.tune), rtol=1e-12)
    assert f"svm_error: {covary.evaluate(model, data)['svm_error']:.4f}" in out
    assert "Trained in" in out


def test_ctrl_c_saves_the_best_model_so_far(covary_command, mice):
    class CtrlC:
        @covary.hookimpl
        def covary_epoch(self):
            raise KeyboardInterrupt

    covary.plugin_manager().register(observer := CtrlC())
    try:
        assert "dcca.safetensors" in covary_command(DEEP, status=130).err
    finally:
        covary.plugin_manager().unregister(observer)
    assert np.isfinite(covary.load("dcca.safetensors").transform(mice)).all()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit --method cca", 1, "files or --dataset"),
        ("fit --method cca --dataset noisy_digits --skip-rows 1", 1, "--skip-rows applies"),
        ("fit gene.csv lipid.csv", 2, "--method --recipe"),
        ("fit --method cca gene.csv lipid.csv --id rat", 1, "no ID column"),
        ("fit --method cca gene.csv --id mouse", 1, "--view NAME=COLUMNS"),
        ("fit --method cca gene.csv fat.csv", 1, "no file fat.csv"),
        (f"{FIT} --method ccaa", 1, "Did you mean 'cca'"),
        (f"{FIT} --method cca --set rigde=1", 1, "rigde"),
        (f"{FIT} --method cca --set ridge=[1,", 2, "not a TOML value"),
        (f"{FIT} --method cca --header maybe", 2, "yes|no"),
        (f"{FIT} --method cca --checkpoint c", 1, "--checkpoint is for"),
        (f"{FIT} --method dcca --checkpoint gene.csv", 1, "one of the inputs"),
        (f"{FIT} --method cca -o lipid.csv", 1, "one of the inputs"),
        (f"{FIT} --method cca -o model.pkl", 1, ".safetensors"),
        (f"{FIT} --method cca -o nowhere/m.safetensors", 1, "does not exist"),
    ],
)
def test_an_error_is_one_line_and_trains_nothing(
    covary_command, mice, monkeypatch, line, status, message
):
    monkeypatch.setattr(covary.Method, "fit", lambda *_, **__: pytest.fail("It trained."))
    result = covary_command(line, status=status)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert sorted(path.name for path in Path().iterdir()) == ["gene.csv", "lipid.csv"]


def test_a_numeric_id_that_is_not_declared_is_refused(covary_command, mice):
    assert "--id mouse" in covary_command("fit --method cca gene.csv lipid.csv", status=1).err


def test_a_layout_flag_can_name_its_file(covary_command, mice):
    table = mice["lipid"].to_csv(sep="\t", decimal=",")
    Path("lipid.csv").write_text(f"Made\ttoday\n{table}", "utf-16")
    covary_command(f"{FIT} --method cca --encoding lipid=utf-16 --skip-rows lipid.csv=1")
    direct = covary.CCA().fit(mice)
    assert_allclose(covary.load("cca.safetensors").correlations_, direct.correlations_, rtol=1e-12)
