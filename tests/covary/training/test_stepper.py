"""Optimizers written with the public API alone."""

import math
from typing import ClassVar

import pytest
import torch
from cases import make_two_factor_data

import covary
from covary.testing import check_optimizer

X, Y, _ = make_two_factor_data()


class AdamStepper(covary.Stepper):
    def __init__(self, problem, tolerance=None):
        super().__init__(problem, tolerance)
        self.optimizer = torch.optim.Adam(problem.parameters(), lr=0.05)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 4, 0.5)

    def train_epoch(self, epoch):
        for batch in self.problem.batches(100):
            losses = self.compute_gradient(batch)
            self.optimizer.step()
        self.scheduler.step()
        return losses


class Adam(covary.Optimizer):
    epochs: int = 10
    tolerance: float | None = None
    patience: int | None = None
    stepper: ClassVar[type] = AdamStepper

    def run(self, problem):
        return covary.Run(self.stepper(problem, self.tolerance), self.epochs, self.patience).train()


class OwnLoop(covary.Optimizer):
    def run(self, problem):
        stepper = AdamStepper(problem)
        history = [{"epoch": epoch} | stepper.train_epoch(epoch) for epoch in range(1, 11)]
        return covary.Result("finished", history)


class StatelessStepper(AdamStepper):
    def load_state_dict(self, state):
        pass


class UnsavedMomentum(Adam):
    stepper = StatelessStepper


class IgnoresCheckpoint(Adam):
    def run(self, problem):
        problem.resume = None
        return super().run(problem)


class NaNStepper(AdamStepper):
    def train_epoch(self, epoch):
        return {"loss": math.nan} if epoch == 2 else super().train_epoch(epoch)


class NaNLoss(Adam):
    stepper = NaNStepper


def fit_model(optimizer, **options):
    model = covary.Model(2, encoders="linear", optimizer=optimizer, random_state=0)
    return model.fit([X, Y], **options)


def test_a_stepper_gets_hooks_and_checkpoints_by_default():
    check_optimizer(Adam)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (OwnLoop(), "does not call the hooks"),
        (IgnoresCheckpoint(), "did not run the remaining epochs"),
        (UnsavedMomentum(), "differs from an uninterrupted fit"),
    ],
)
def test_check_optimizer_fails_without_hooks_or_exact_resumption(optimizer, message):
    with pytest.raises(AssertionError, match=message):
        check_optimizer(optimizer)


class UnsavedAverageStepper(AdamStepper):
    """Its training loss resumes exactly, and its final weights do not."""

    epoch_count = 0

    def train_epoch(self, epoch):
        losses, self.epoch_count = super().train_epoch(epoch), self.epoch_count + 1
        if epoch == 10:
            self.problem.parameters()[0].data += 0.01 * self.epoch_count
        return losses


class UnsavedAverage(Adam):
    stepper = UnsavedAverageStepper


def test_check_optimizer_compares_the_final_weights():
    with pytest.raises(AssertionError, match="differs from an uninterrupted fit"):
        check_optimizer(UnsavedAverage())


def test_without_validation_rows_patience_applies_to_the_training_loss():
    losses = fit_model(Adam(epochs=100, patience=2)).history_["loss"]
    assert losses.argmin() == len(losses) - 3 < 97


def test_a_non_finite_loss_raises_divergence_error():
    with pytest.raises(covary.DivergenceError, match="epoch 2"):
        fit_model(NaNLoss())


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("options", "reason", "converged"),
    [
        ({}, "MAX_EPOCHS", None),
        ({"epochs": 100, "tolerance": 0.1}, "CONVERGED", True),
        ({"epochs": 100, "patience": 1}, "EARLY_STOPPED", None),
    ],
)
def test_the_result_names_the_stopping_condition(options, reason, converged):
    model = fit_model(Adam(**options), validation=[X[:50] + 1, Y[50:100]])
    assert (model.fitted_.result.reason.name, model.converged_) == (reason, converged)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["lbfgs", "projected"])
def test_running_out_of_epochs_before_the_tolerance_is_not_convergence(name):
    model = fit_model({"name": name, "epochs": 2})
    assert (model.fitted_.result.reason.name, model.converged_) == ("NOT_CONVERGED", False)
