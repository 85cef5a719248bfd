import pytest
import torch
from cases import METHODS, TABULAR_ENCODERS, parametrize_methods

import covary
from covary import registry, testing


@parametrize_methods(METHODS)
def test_methods_conform_with_their_defaults(name):
    testing.check_method(name)


@parametrize_methods(TABULAR_ENCODERS)
def test_encoders_conform(name):
    testing.check_encoder(name)


@parametrize_methods(registry.names("objectives"))
def test_objectives_conform(name):
    testing.check_objective(name)


@parametrize_methods(registry.names("optimizers"))
def test_optimizers_conform(name):
    arguments = {"als": {"objective": "maxvar"}, "spectral": {"encoders": "neighbours"}}
    testing.check_optimizer(name, **arguments.get(name, {}))


# Those that read ratings are checked beside their synthetic files, in test_rated_similarity.py.
@parametrize_methods(
    [name for name in registry.names("evaluations") if not name.endswith("_similarity")]
)
def test_evaluations_conform(name):
    testing.check_evaluation(name)


@parametrize_methods(registry.names("datasets"))
def test_datasets_conform(name, request):
    if name != "noisy_digits":  # the only one that needs no files
        request.getfixturevalue("data_directory")
    try:
        testing.check_dataset(name)
    except FileNotFoundError:
        if not name.startswith("xrmb"):
            raise
        pytest.skip("The XRMB loaders are checked on synthetic files")


class Detached(covary.RowObjective):
    def loss(self, *codes):
        return (codes[0] - codes[1].detach()).square().sum(1)


class CouplesRows(covary.RowObjective):
    def loss(self, *codes):
        return (codes[0] - codes[1].mean(0)).square().sum(1)


class WhitensByEigh(covary.MomentObjective):
    def loss(self, moments):
        values, vectors = torch.linalg.eigh(moments.covariance("view0") + 1e-3 * torch.eye(3))
        root = vectors / values.sqrt() @ vectors.T
        return -(root @ moments.covariance("view0", "view1")).square().sum()


@pytest.mark.parametrize(
    ("objective", "message"),
    [(Detached, "finite differences"), (CouplesRows, "chunks"), (WhitensByEigh, "dead")],
)
def test_the_checks_catch_faulty_objectives(objective, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_objective(objective)


class UnsavedState(covary.Encoder):
    def build(self, view):
        return torch.nn.Hardtanh()

    def initialize(self, module, view, rows):
        module.max_val = 9.0  # state that no buffer holds


def test_the_checks_catch_an_encoder_that_does_not_save_its_state():
    with pytest.raises(AssertionError, match="Saving changed"):
        testing.check_encoder(UnsavedState())
