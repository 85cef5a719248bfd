"""Layerwise pretraining of sigmoid layers as restricted Boltzmann machines."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from covary import Rows, Spec
from covary.specs import Auto, NonNegative, Positive
from covary_plugins.objectives.likelihoods import Likelihood

# `epochs="auto"`: enough passes for large data, and enough steps for small.
_MIN_EPOCHS, _MIN_STEPS = 5, 500
# Enough rows to estimate the standard deviation pooled over all columns.
_STD_SAMPLE_SIZE = 500
# Small enough that no hidden unit saturates, and large enough to break the symmetry between them.
_INITIAL_WEIGHT_STD = 0.01
_MAX_AUTO_LEARNING_RATE = 0.01  # narrow layers learn too slowly below this


class BoltzmannMachine:
    """A restricted Boltzmann machine.

    Args:
        template: Tensor with the weights' dtype, device and shape, (n_hidden, n_visible).
        gaussian: Whether the visible units are Gaussian with unit variance, or else binary.
        gaussian_hidden: The same for the hidden units.
    """

    def __init__(self, template: Tensor, gaussian: bool, gaussian_hidden: bool = False) -> None:
        self.gaussian_hidden = gaussian_hidden
        self.weight, self.gaussian = _INITIAL_WEIGHT_STD * torch.randn_like(template), gaussian
        self.hidden_bias, self.visible_bias = (template.new_zeros(size) for size in template.shape)

    def compute_hidden_mean(self, visible: Tensor) -> Tensor:
        """Compute E[h | v]."""
        activation = torch.addmm(self.hidden_bias, visible, self.weight.T)
        return activation if self.gaussian_hidden else activation.sigmoid_()

    def compute_visible_mean(self, hidden: Tensor) -> Tensor:
        """Compute E[v | h]."""
        activation = torch.addmm(self.visible_bias, hidden, self.weight)
        return activation if self.gaussian else activation.sigmoid_()

    def compute_gradients(self, data: Tensor) -> None:
        """Set each `grad` to the CD-1 estimate of the gradient of −log p(data)."""
        hidden = self.compute_hidden_mean(data)
        visible = self.compute_visible_mean(_sample_units(hidden, self.gaussian_hidden))
        sampled_visible = _sample_units(visible, self.gaussian)
        sampled_hidden = self.compute_hidden_mean(sampled_visible)
        self.weight.grad = (sampled_hidden.T @ sampled_visible - hidden.T @ data) / len(data)
        self.hidden_bias.grad = (sampled_hidden - hidden).mean(0)
        self.visible_bias.grad = (sampled_visible - data).mean(0)


def _sample_units(means: Tensor, gaussian: bool) -> Tensor:
    return means + torch.randn_like(means) if gaussian else torch.bernoulli(means)


class RBM(Spec):
    """Trains each hidden layer, in turn, to model the output of the layers below.

    Hinton and Salakhutdinov 2006, by one-step contrastive divergence. The scaled columns are real
    numbers, so the first machine's visible units are Gaussian; the others' are binary.

    With a `"mirror"` decoder, a further machine with Gaussian hidden units gives the code layer,
    and the decoder starts from all the machines' transposed weights. If the view's likelihood is
    `"bernoulli"` or `"sigmoid"`, the first machine then has binary visible units on its targets.

    Args:
        epochs: Passes over the rows for each layer. `"auto"` is 5, or more if needed for 500 steps.
        batch_size: Number of rows per step.
        learning_rate: Adam's initial learning rate, which decays linearly to zero. `"auto"` is
            `min(0.01, 1 / layer_width)`, since at 0.01 wide upper layers become nearly constant.
        weight_decay: Coefficient of the penalty ½‖W‖² on the weights.
        unroll: With `False`, the code layer and a `"mirror"` decoder start at random.
    """

    name: Literal["rbm"] = "rbm"
    epochs: PositiveInt | Auto = "auto"
    batch_size: PositiveInt = 100
    learning_rate: Positive | Auto = "auto"
    weight_decay: NonNegative = 2e-4
    unroll: bool = True

    @torch.no_grad()
    def pretrain(self, layers: Sequence[nn.Linear], rows: Rows, view: str) -> None:
        """Set the weights and biases of `layers`, in place.

        Args:
            layers: Consecutive linear layers, each followed by a sigmoid.
            rows: The training rows.
            view: Name of the view that is the input of the first layer.
        """
        std = _estimate_std(rows, view)
        templates = [layer.weight for layer in layers]
        machines = self.train_stack(templates, rows, view, lambda scaled: scaled / std)
        for index, (layer, machine) in enumerate(zip(layers, machines, strict=True)):
            layer.weight.copy_(machine.weight if index else machine.weight / std)
            layer.bias.copy_(machine.hidden_bias)

    def train_stack(
        self,
        templates: Sequence[Tensor],
        rows: Rows,
        view: str,
        to_visible: Callable[[Tensor], Tensor],
        visible_logits: Tensor | None = None,
        has_code_layer: bool = False,
    ) -> list[BoltzmannMachine]:
        """Train one machine for each template, on the hidden means of the machine before it.

        Args:
            templates: For each machine, a tensor like its weights.
            rows: The training rows.
            view: The view that the first machine models.
            to_visible: Maps flat, scaled rows to the first machine's visible units.
            visible_logits: Their initial biases if they are binary; `None` if they are Gaussian.
            has_code_layer: Whether the last machine's hidden units are Gaussian.
        """
        steps_per_epoch = max(1, len(rows) // self.batch_size)
        auto_epochs = max(_MIN_EPOCHS, math.ceil(_MIN_STEPS / steps_per_epoch))
        epochs = auto_epochs if self.epochs == "auto" else self.epochs
        machines: list[BoltzmannMachine] = []

        def iter_batches() -> Iterator[Tensor]:
            for _ in range(epochs):
                for row_indices in np.array_split(rows.draw(len(rows)), steps_per_epoch):
                    batch = to_visible(rows.read(view, row_indices).flatten(1)).to(templates[0])
                    for machine in machines:
                        batch = machine.compute_hidden_mean(batch)
                    yield batch

        for index, template in enumerate(templates):
            is_code_layer = has_code_layer and index == len(templates) - 1
            machine = BoltzmannMachine(
                template, not index and visible_logits is None, is_code_layer
            )
            if not index and visible_logits is not None:
                machine.visible_bias.copy_(visible_logits)
            self.train(machine, iter_batches(), epochs * steps_per_epoch)
            machines.append(machine)
        return machines

    def train(self, machine: BoltzmannMachine, batches: Iterator[Tensor], step_count: int) -> None:
        """Take one Adam step on each of the `step_count` batches."""
        groups: list[dict[str, object]] = [
            {"params": [machine.weight], "weight_decay": self.weight_decay},
            {"params": [machine.hidden_bias, machine.visible_bias]},
        ]
        auto_rate = min(_MAX_AUTO_LEARNING_RATE, 1 / len(machine.weight))
        initial_rate = auto_rate if self.learning_rate == "auto" else self.learning_rate
        # Adam's steps are bounded, whereas SGD can diverge on a wide Gaussian layer.
        optimizer = torch.optim.Adam(groups, initial_rate, fused=True)
        for step, batch in enumerate(batches):
            for group in optimizer.param_groups:
                group["lr"] = initial_rate * (1 - step / step_count)
            machine.compute_gradients(batch)
            optimizer.step()


class UnrolledDecoder(nn.Sequential):
    """A mirrored decoder whose initial weights are the transposes of a stack of machines'.

    Attributes:
        encoders: The encoder of the same view, if the decoder reads its codes. It is initialised
            from the same machines. A list keeps it out of the decoder's `state_dict`.
    """

    capturable = True

    def __init__(self, layers: list[nn.Module], options: RBM) -> None:
        super().__init__(*layers)
        self.options = options
        self.encoders: list[nn.Module] = []

    @torch.no_grad()
    def pretrain(self, rows: Rows, likelihood: Likelihood) -> None:
        """Train the machines on the view of `likelihood`, and set the weights from them."""
        view, layers = likelihood.view.name, get_linear_layers(self)[::-1]
        # The first machine's visible units are gain · scaled rows + intercept.
        if likelihood.is_bounded:
            assert likelihood.coefficients is not None
            gain, intercept, offset = likelihood.coefficients
        else:
            intercept, offset = torch.zeros_like(layers[0].bias), None
            gain = torch.full_like(intercept, 1 / _estimate_std(rows, view))
        machines = self.options.train_stack(
            [layer.weight.T.contiguous() for layer in layers],
            rows,
            view,
            lambda scaled: scaled * gain + intercept,
            offset,
            has_code_layer=True,
        )
        is_poisson = likelihood.family == "poisson"  # no machine models its log rates
        for layer, machine in list(zip(layers, machines, strict=True))[is_poisson:]:
            layer.weight.copy_(machine.weight.T)
            layer.bias.copy_(machine.visible_bias)
        if offset is not None:
            layers[0].bias.sub_(offset)
        elif not is_poisson:
            layers[0].weight.div_(gain[:, None])
            layers[0].bias.div_(gain)
        first = machines[0]
        first.hidden_bias += first.weight @ intercept
        first.weight *= gain
        for encoder in self.encoders:
            vars(encoder)["is_unrolled"] = True  # so that `MLP.initialize` keeps these weights
            for layer, machine in zip(get_linear_layers(encoder), machines, strict=True):
                # The code layer's width differs if there are private codes or log-variances.
                unit_count = min(layer.out_features, len(machine.weight))
                layer.weight[:unit_count] = machine.weight[:unit_count]
                layer.bias[:unit_count] = machine.hidden_bias[:unit_count]


def get_linear_layers(module: nn.Module) -> list[nn.Linear]:
    """Return the module's children that are linear layers, in order."""
    return [layer for layer in module.children() if isinstance(layer, nn.Linear)]


def _estimate_std(rows: Rows, view: str) -> float:
    """Estimate the pooled scale. Gaussian units expect 1, which `scale=False` does not give."""
    return float(rows.sample(view, _STD_SAMPLE_SIZE).square().mean().sqrt()) or 1.0
