"""Upgrades of the header of an earlier model file to the current format version."""

from math import sqrt, tanh
from typing import Any

# Version 1 stored no verdict. Its release derived one with these thresholds.
_FISHER_Z_THRESHOLD, _JOINT_Z_THRESHOLD = 3.3, 4.5


def migrate_from_version_1(header: dict[str, Any]) -> None:
    """Rewrite an unpacked header in place. The model's codes and summary stay as they were."""
    heldout, joint_z_scores = (header["components"].pop(key) for key in ("heldout", "together"))
    unit_count, parts, verdict = header.pop("n_heldout"), header["blueprint"], None
    if heldout is not None:
        holds = heldout > tanh(_FISHER_Z_THRESHOLD / sqrt(max(unit_count - 3, 1)))
        if joint_z_scores is not None:
            holds |= joint_z_scores > _JOINT_Z_THRESHOLD
        n_rows = next(iter(parts["views"].values()))["n_rows"]
        verdict = {
            "holds": holds.tolist(),
            "source": "folds" if unit_count == n_rows else "validation",
            "unit_count": unit_count,
            "unit_kind": "groups" if "group" in parts["side"] else "rows",
            "correlations": heldout.tolist(),
            "joint_z_scores": None if joint_z_scores is None else joint_z_scores.tolist(),
        }
    if sums := header["sums"]:
        header["sums"] = {"n_rows": sums[0], "moments": sums[1]}
    header.update(
        verdict=verdict,
        is_weighted=False,
        covariance_error=0.0,
        unobserved_columns={},
        row_hashes=None,
    )
