"""The shortlist of alike rows, against a plain comparison of all pairs."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from stablevec.placement.likeness import SHORTLIST, Likeness, Places, likeliest_pairs


def test_the_shortlist_has_each_rows_nearest_allowed_others_with_their_cosines():
    rng = np.random.default_rng(0)
    one, other = (rng.poisson(0.5, (rows, 70)).astype(np.float32) for rows in (50, 90))
    weights = (one.sum(0) + other.sum(0)) ** -0.25
    excess = [(m - np.outer(m.sum(1), m.sum(0)) / m.sum()) * weights for m in (one, other)]
    ours, theirs = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in excess)
    cosines, barred = ours @ theirs.T, np.arange(90) < 10

    pairs = likeliest_pairs(
        [Likeness.of(csr_array(one), csr_array(other), doubt=0)],
        Places(np.zeros((50, 2)), np.zeros(50)),
        Places(np.zeros((90, 2)), -1.0 * barred),
    )
    assert pairs.cosines[:, 0] == pytest.approx(cosines[pairs.ones, pairs.others], abs=1e-5)
    assert not barred[pairs.others].any()
    nearest = np.argsort(barred - cosines / 2)[:, : SHORTLIST // 2]
    found = set(zip(pairs.ones, pairs.others, strict=True))
    assert {(row, column) for row in range(50) for column in nearest[row]} <= found
