"""The negative evidence lower bound (ELBO) of variational CCA."""

from math import tau
from typing import Any

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from covary import Batch, Layout, Loss, Objective, PerView, Rows, Stats, per_view
from covary.specs import Auto, Positive
from covary_plugins.objectives.decoders import (
    Decoder,
    build_decoder,
    build_likelihood,
    initialize_decoders,
)
from covary_plugins.objectives.likelihoods import Family
from covary_plugins.objectives.posteriors import Posterior, PrivateEncoder, build_private_encoder

# Lower bound on a fitted noise variance, as a fraction of the view's mean square. Without it, one
# exactly reconstructed view would dominate the loss.
_MIN_NOISE_FRACTION = 1e-3


class Variational(Objective):
    """Maximises the evidence lower bound of a model in which one code z generates every view.

    The loss is KL(q(z|x) ‖ N(0, I)) − Σₘ E_q log p(xₘ|z) (Wang, Yan, Lee and Livescu 2016), where a
    Gaussian p(xₘ|z) is N(pₘ(z), sₘ²I). With private codes, the decoder pₘ also reads hₘ ~ q(hₘ|xₘ),
    and each adds its own KL. Where several views have encoders, the loss is the mean of their
    bounds. A row's bound omits the views that it lacks.

    An encoder's outputs are q's means, and its log-variances are a learned affine map of them. An
    encoder 2·`n_components` wide gives the log-variances itself, after the means, as in the paper.
    Training takes one sample per row. Held-out rows are decoded at μ ± σ, so their loss is
    deterministic.

    Args:
        n_private: The width of each view's private code; 0 is none.
        noise: sₘ, on the targets of the likelihood `"gaussian"` or `"sigmoid"`. `"auto"` is the
            value that makes the bound tightest. On standardised columns a fixed 1 explains
            everything as noise, and the codes collapse.
        decoders: As for the objective `reconstruction`. They read z, then hₘ.
        likelihoods: As for `reconstruction`. `"auto"` is Gaussian for a view with a given `noise`.
        private_encoders: `"auto"` is like the decoder `"auto"`. An `nn.Module` is copied, and gives
            `n_private` means, then as many log-variances.
    """

    min_views, equal_widths = 1, True
    reads_present = True
    n_private: NonNegativeInt = 0
    noise: PerView[Positive | Auto] = "auto"
    decoders: PerView[Decoder] = "auto"
    likelihoods: PerView[Family | Auto] = "auto"
    private_encoders: PerView[PrivateEncoder] = "auto"

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        if not self.n_private and self.private_encoders != "auto":
            raise ValueError("private_encoders is unused with n_private=0. Give n_private too.")
        return _NegativeELBO(self, layout)


class _NegativeELBO(Loss):
    """Holds the decoders, the private encoders and the log-variance layers."""

    capturable = True

    def __init__(self, options: Variational, layout: Layout) -> None:
        super().__init__()
        self.views, self.widths, self.n_private = layout.views, layout.widths, options.n_private
        names, (first_view, width) = list(layout.views), next(iter(layout.widths.items()))
        outputs_variance = width == 2 * layout.n_components and not layout.flexible
        self.width = layout.n_components if outputs_variance else width
        self.noise = per_view(options.noise, names, "noise")
        # Linear maps from the means to the log-variances.
        self.spreads = nn.ModuleList(
            nn.Linear(width, width) for _ in self.widths if not outputs_variance
        )
        self.decoders, self.private = nn.ModuleList(), nn.ModuleList()
        self.likelihoods: Any = nn.ModuleList()
        families = per_view(options.likelihoods, names, "likelihoods")
        private = per_view(options.private_encoders, names, "private_encoders")
        for name, choice in per_view(options.decoders, names, "decoders").items():
            source_view = name if name in self.widths else first_view
            in_features, linear = self.width + self.n_private, layout.encoders[source_view].linear
            self.decoders.append(build_decoder(choice, layout, source_view, name, in_features))
            has_noise = self.noise[name] != "auto"
            family: Any = "gaussian" if has_noise and families[name] == "auto" else families[name]
            self.likelihoods.append(build_likelihood(family, choice, self.views[name]))
            if has_noise and not self.likelihoods[-1].has_variance:
                raise ValueError(
                    f"noise={self.noise[name]} does not apply to the likelihood {family!r} of the "
                    f"view {name!r}. Give noise='auto' for that view."
                )
            if self.n_private:
                module = build_private_encoder(
                    private[name], self.views[name], self.n_private, linear
                )
                self.private.append(module)

    def initialize(self, rows: Rows) -> None:
        initialize_decoders(self.decoders, self.likelihoods, rows)

    def statistics(self, batch: Batch) -> Stats:
        shared = self._compute_shared_posteriors([batch.outputs[view] for view in self.widths])
        codes = torch.stack([posterior.sample(self.training) for posterior in shared])
        # Each mask is encoded views × rows, so that one entry is one bound.
        bound_mask = torch.stack([batch.get_mask(view) for view in self.widths]).double()
        divergences = bound_mask * torch.stack([each.compute_kl_divergence() for each in shared])
        errors, mean_squares, fractions = [], [], []
        for view, decoder, likelihood in zip(
            self.views, self.decoders, self.likelihoods, strict=True
        ):
            decoder_input, mask = codes, bound_mask * batch.get_mask(view)
            targets = likelihood.compute_targets(batch.inputs[view].flatten(1).to(codes.dtype))
            if self.n_private:
                private = self.compute_private_posterior(view, batch.inputs[view].to(codes.dtype))
                divergences = divergences + mask * private.compute_kl_divergence()
                private_codes = private.sample(self.training).expand(len(codes), -1, -1, -1)
                decoder_input = torch.cat([codes, private_codes], dim=-1)
            decoded = decoder(decoder_input.flatten(0, 2)).to(codes.dtype)
            compute_errors = (
                likelihood.compute_deviance
                if likelihood.has_variance
                else likelihood.compute_negative_log_likelihood
            )
            entry_errors = compute_errors(decoded.unflatten(0, codes.shape[:3]), targets)
            errors.append((mask * entry_errors.mean((1, 3))).mean())
            mean_squares.append((mask * targets.square().mean(1)).mean())
            fractions.append(mask.mean())
        return {
            "divergence": divergences.mean(),
            "bound_fraction": bound_mask.mean(),
            "errors": torch.stack(errors),
            "mean_squares": torch.stack(mean_squares),
            "fractions": torch.stack(fractions),
        }

    def value(self, stats: Stats) -> Tensor:
        total, fractions = stats["divergence"], stats["fractions"]
        errors, mean_squares = (
            stats[key].where(fractions > 0, 1) / fractions.where(fractions > 0, 1)
            for key in ("errors", "mean_squares")
        )
        for view, likelihood, error, mean_square, fraction in zip(
            self.views, self.likelihoods, errors, mean_squares, fractions, strict=True
        ):
            column_loss = error
            if likelihood.has_variance:
                if self.noise[view] == "auto":
                    variance = error.maximum(_MIN_NOISE_FRACTION * mean_square)
                else:
                    variance = torch.full_like(error, self.noise[view] ** 2)
                column_loss = (error / variance + (tau * variance).log()) / 2
            total = total + fraction * self.views[view].n_columns * column_loss
        return total / stats["bound_fraction"].where(stats["bound_fraction"] > 0, 1)

    def compute_private_posterior(self, view: str, rows: Tensor) -> Posterior:
        # The module may work in place, and the rows are also the decoder's target.
        return Posterior.from_outputs(self.private[list(self.views).index(view)](rows.clone()))

    def alignment(self) -> dict[str, Tensor]:
        """Return maps that select the posterior means, so that no CCA head is fitted."""
        return {view: torch.eye(width, self.width) for view, width in self.widths.items()}

    def decode(self, outputs: dict[str, Tensor], view: str) -> Tensor:
        """Decode the mean of the given views' codes, with the private code at its prior mean."""
        codes = torch.stack(list(outputs.values())).nanmean(0)[:, : self.width]
        index = list(self.views).index(view)
        decoded = self.decoders[index](nn.functional.pad(codes, (0, self.n_private)))
        return self.likelihoods[index].predict_scaled_rows(decoded)

    def _compute_shared_posteriors(self, outputs: list[Tensor]) -> list[Posterior]:
        if self.spreads:
            pairs = zip(outputs, self.spreads, strict=True)
            outputs = [
                torch.cat([mean, variance_layer(mean)], dim=1) for mean, variance_layer in pairs
            ]
        return [Posterior.from_outputs(output) for output in outputs]
