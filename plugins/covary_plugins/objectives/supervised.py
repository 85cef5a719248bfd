"""A classifier on each view's codes, for which other terms can be the regulariser."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import field_validator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from covary import Batch, Layout, Loss, Method, Objective, Stats
from covary_plugins.objectives.labels import UNKNOWN_LABEL_HINT, check_class_count


class Supervised(Objective):
    """Trains a linear classifier on each view's encoder outputs.

    The loss is the cross-entropy −log softmax(Aₘf + bₘ)[label], averaged over the views and over
    the rows whose `label` is known. −1, `None` or NaN marks an unknown label. Combined with `cca`,
    unlabelled rows also train the encoders (Wang, Arora, Livescu and Bilmes 2016, section 5).

    Args:
        classes: The distinct labels, in any order. They are saved with the model, and `predict`
            returns them.
    """

    min_views = 1
    side = ("label",)
    reads_present = True
    classes: list[bool | int | float | str] | None = None

    @field_validator("classes")
    @classmethod
    def _sort_classes(cls, classes: list[Any] | None) -> list[Any] | None:
        """Sort the classes into the order in which labels are encoded as integers."""
        return classes and pd.factorize(pd.Series(classes), sort=True)[1].tolist()

    def check(self, layout: Layout) -> None:
        """Raise `ValueError` if there are under two classes, or `classes` has another count."""
        super().check(layout)
        check_class_count(layout, self.label())
        class_count = layout.side["label"]
        if self.classes is not None and len(self.classes) != class_count:
            raise ValueError(
                f"classes lists {len(self.classes)} labels, and the training rows have "
                f"{class_count}. List only those that occur. {UNKNOWN_LABEL_HINT}"
            )

    def build(self, layout: Layout) -> Loss:
        """Build the loss module for `layout`."""
        return _CrossEntropyLoss(layout, self.classes, is_trained=bool(self.weight))

    @staticmethod
    def probabilities(model: Method, views: Any) -> pd.DataFrame:
        """Predict class probabilities, averaged over the classifiers of the given views.

        Args:
            model: A model fitted with this objective and its option `classes`.
            views: Any of the training views, on any rows.

        Returns:
            A DataFrame of shape (n_samples, n_classes), with the classes as column names.

        Raises:
            ValueError: If `model` was not fitted with `classes`.
        """
        classifiers = (
            loss for loss in model.losses_.values() if isinstance(loss, _CrossEntropyLoss)
        )
        loss = next((classifier for classifier in classifiers if classifier.is_trained), None)
        if loss is None or loss.classes is None:
            raise ValueError(
                "To predict labels, fit with the objective {'supervised': {'classes': [...]}}, "
                "which lists the distinct labels."
            )
        with torch.no_grad():
            view_probabilities = [
                loss.compute_logits(view, torch.from_numpy(outputs)).softmax(1)
                for view, outputs in model.encode(views, head=False).items()
            ]
        return pd.DataFrame(
            torch.stack(view_probabilities).nanmean(0).cpu().numpy(), columns=loss.classes
        )

    @staticmethod
    def predict(model: Method, views: Any) -> np.ndarray:
        """Predict each row's most probable label.

        Args:
            model: A model fitted with this objective and its option `classes`.
            views: Any of the training views, on any rows.

        Returns:
            An array of shape (n_samples,), with `None` for rows that `missing="drop"` excludes.

        Raises:
            ValueError: If `model` was not fitted with `classes`.
        """
        table = Supervised.probabilities(model, views)
        labels = table.columns.to_numpy()[table.to_numpy().argmax(1)]
        missing_mask = table.isna().any(axis=1)
        return np.where(missing_mask, np.array(None), labels) if missing_mask.any() else labels


class _CrossEntropyLoss(Loss):
    """Holds one linear classifier per view."""

    def __init__(self, layout: Layout, classes: list[Any] | None, is_trained: bool) -> None:
        super().__init__()
        self.is_trained = is_trained
        self.views = list(layout.widths)
        self.classes = classes
        self.class_count = layout.side["label"]
        self.layers = nn.ModuleList(nn.Linear(w, self.class_count) for w in layout.widths.values())

    def compute_logits(self, view: str, codes: Tensor) -> Tensor:
        weight, bias = (p.double() for p in self.layers[self.views.index(view)].parameters())
        return torch.addmm(bias, codes.to(weight), weight.T)

    def statistics(self, batch: Batch) -> Stats:
        labels = batch.side["label"]
        if labels.ndim > 1 or labels.max() >= self.class_count:
            raise ValueError(
                f"supervised needs one label per row, among the {self.class_count} classes of the "
                "training rows. Mark any other as unknown, with None, NaN or −1."
            )
        errors, labelled_masks = [], []
        for view, codes in batch.codes.items():
            labelled_masks.append((labels >= 0) & batch.present.get(view, True))
            logits = self.compute_logits(view, codes)
            errors.append(
                labelled_masks[-1] * cross_entropy(logits, labels.clamp_min(0), reduction="none")
            )
        return {
            "error": torch.stack(errors).mean(),
            "labelled_fraction": torch.stack(labelled_masks).double().mean(),
        }

    def value(self, stats: Stats) -> Tensor:
        return stats["error"] / stats["labelled_fraction"].where(stats["labelled_fraction"] > 0, 1)
