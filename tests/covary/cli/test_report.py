from pathlib import Path

import pytest

import covary

pytest.importorskip("matplotlib")


@pytest.fixture
def model(mice, tmp_path):
    model = covary.CCA(1).fit(mice)
    model.save(tmp_path / "cca.safetensors")
    return model


def test_the_command_writes_the_page_that_the_function_does(covary_command, model, mice):
    result = covary_command("report cca.safetensors gene.csv --id mouse --title Mice")
    assert result.out == "Wrote cca.html.\n"
    covary.report(model, {"gene": mice["gene"]}, "expected.html", title="Mice")
    assert Path("cca.html").read_bytes() == Path("expected.html").read_bytes()


def test_an_existing_page_is_replaced_only_if_it_is_the_named_output(covary_command, model):
    Path("cca.html").write_text("existing")
    assert covary_command("report cca.safetensors gene.csv --id mouse").out == "Wrote cca-2.html.\n"
    assert Path("cca.html").read_text() == "existing"
    covary_command("report cca.safetensors gene.csv --id mouse -o cca.html")
    assert Path("cca.html").read_bytes() == Path("cca-2.html").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give the rows"),
        ("gene.csv --dataset noisy_digits", "Give the rows"),
        ("gene.csv --confounds g0", "fitted without confounds"),
        ("gene.csv -o gene.csv", "one of the inputs"),
        ("gene.csv -o page.pdf", "must end in .html"),
    ],
)
def test_invalid_arguments_are_refused(covary_command, model, words, message):
    assert message in covary_command(f"report cca.safetensors {words}", status=1).err
