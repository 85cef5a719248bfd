"""The reconstruction error of autoencoders."""

from typing import Any

import torch
from torch import Tensor, nn

from covary import Batch, Layout, Loss, Objective, PerView, Rows, Stats, per_view
from covary.specs import Auto
from covary_plugins.objectives.decoders import (
    Decoder,
    build_decoder,
    build_likelihood,
    initialize_decoders,
)
from covary_plugins.objectives.likelihoods import Family, Likelihood


class Reconstruction(Objective):
    """Minimises the error of decoding each view from the codes.

    The loss is (1/N) Σᵢ Σ_views D(xᵢ, p(f(xᵢ))), for encoder f and decoder p. D is the deviance of
    the view's likelihood, which for a Gaussian is the squared error on the scaled columns.

    Each view is decoded from its own code or, if it has no encoder, from the first encoded view's.
    If rows lack views, each view's error is the mean over the rows that have it and its code.

    Args:
        decoders: For all views, or one each: `"linear"`; `"mirror"`, the encoder's layers in
            reverse; or an `nn.Module`, which is copied. `"auto"` is linear after a linear encoder,
            and otherwise has one hidden layer of 256 units.
        likelihoods: For all views, or one each. `"gaussian"`; `"bernoulli"`, whose targets are the
            view's values mapped from its range to [0, 1]; `"sigmoid"`, the squared error of
            sigmoid outputs on those targets; or `"poisson"`. `"auto"` is Bernoulli for values that
            are concentrated at 0 and at the view's maximum, Poisson for counts of which at least
            half are 0, and Gaussian for other views and for a decoder that is an `nn.Module`.
        shared: Decode every view from one code that the views share. The error is then the mean
            over the ways to get that code: from each view alone, and as the mean of all views'.
    """

    min_views = 1
    reads_present = True
    decoders: PerView[Decoder] = "auto"
    likelihoods: PerView[Family | Auto] = "auto"
    shared: bool = False

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if `shared` is set and the encoders' widths differ."""
        super().check(layout)
        if self.shared and len(set(layout.widths.values())) > 1:
            raise ValueError(
                f"A shared code needs encoders of one width, not {layout.widths}. Give each view "
                "a trainable encoder of that width, or use shared=False."
            )

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        encoded, sources, decoders, likelihoods = list(layout.widths), {}, [], []
        families = per_view(self.likelihoods, list(layout.views), "likelihoods")
        for view, choice in per_view(self.decoders, list(layout.views), "decoders").items():
            source_view = view if view in encoded else encoded[0]
            sources[view] = encoded if self.shared else [source_view]
            decoders.append(build_decoder(choice, layout, source_view, view))
            likelihoods.append(build_likelihood(families[view], choice, layout.views[view]))
        return _ReconstructionLoss(sources, decoders, likelihoods)


class _ReconstructionLoss(Loss):
    """Holds each view's decoder and likelihood. `sources` lists the views whose codes it reads."""

    capturable = True

    def __init__(
        self,
        sources: dict[str, list[str]],
        decoders: list[nn.Module],
        likelihoods: list[Likelihood],
    ) -> None:
        super().__init__()
        self.sources, self.decoders = sources, nn.ModuleList(decoders)
        self.likelihoods: Any = nn.ModuleList(likelihoods)

    def initialize(self, rows: Rows) -> None:
        initialize_decoders(self.decoders, self.likelihoods, rows)

    def statistics(self, batch: Batch) -> Stats:
        errors = {}
        for index, (view, sources) in enumerate(self.sources.items()):
            codes = torch.stack([batch.outputs[source] for source in sources])
            if batch.present:
                errors[view] = self._compute_masked_error(index, view, codes, batch)
                continue
            if len(sources) > 1:
                codes = torch.cat([codes, codes.mean(0, keepdim=True)])
            # Decode all sources in one pass, so that batch norm uses the same statistics.
            outputs = self.decoders[index](codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
            outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
            likelihood = self.likelihoods[index]
            targets = likelihood.compute_targets(batch.inputs[view].reshape(len(batch), -1))
            deviance = likelihood.compute_deviance(outputs, targets)
            errors[view] = deviance.sum().to(torch.float64) / (len(codes) * len(batch))
        return errors

    def value(self, stats: Stats) -> Tensor:
        errors = [s[0] / s[1].where(s[1] > 0, 1) if s.ndim else s for s in stats.values()]
        return torch.stack(errors).sum()

    def decode(self, outputs: dict[str, Tensor], view: str) -> Tensor | None:
        available = [outputs[source] for source in self.sources[view] if source in outputs]
        if not available:
            return None
        # A row with missing values in one view has NaN codes there; use its other views.
        index, codes = list(self.sources).index(view), torch.stack(available).nanmean(0)
        return self.likelihoods[index].predict_scaled_rows(self.decoders[index](codes))

    def _compute_masked_error(self, index: int, view: str, codes: Tensor, batch: Batch) -> Tensor:
        """Return the mean error, with 0 where a code or `view` is missing, and the fraction used.

        `index` is that of `view`, and `codes` has shape (n_sources, n_rows, width).
        """
        mask = torch.stack([batch.get_mask(source) for source in self.sources[view]])
        if len(codes) > 1:
            mean = (codes * mask[..., None]).sum(0) / mask.sum(0).clamp_min(1)[:, None]
            codes = torch.cat([codes, mean[None]])
            mask = torch.cat([mask, mask.any(0, keepdim=True)])
        mask, likelihood = mask & batch.get_mask(view), self.likelihoods[index]
        selected = mask | (mask.sum() < 2)  # batch norm needs two rows
        targets = likelihood.compute_targets(batch.inputs[view].reshape(len(batch), -1))
        outputs = self.decoders[index](codes[selected]).double()
        errors = likelihood.compute_deviance(outputs, targets.expand(len(codes), -1, -1)[selected])
        totals = [(errors.sum(1) * mask[selected]).sum(), mask.double().sum()]
        return torch.stack(totals) / mask.numel()
