import numpy as np
import pytest

import covary


@pytest.mark.parametrize("evaluation", ["clustering", "svm"])
@pytest.mark.parametrize(
    ("side", "message"),
    [
        ({}, "needs the side column 'label'"),
        ({"label": [0, 1, np.nan]}, "needs exactly one label"),
        ({"label": np.eye(3)}, "needs exactly one label"),
    ],
)
def test_rows_without_exactly_one_label_are_rejected(evaluation, side, message):
    views = covary.Views([np.eye(3)], side=side)
    with pytest.raises(ValueError, match=f"{evaluation} {message}"):
        covary.evaluate(None, covary.Dataset(views, views, views, 2), evaluation)
