import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cachedsum.data.label_kinds import Binary
from cachedsum.tabular.linear import ridge


def test_ridge_equals_scikit_learns():
    random = np.random.default_rng(0)
    table = random.normal(size=(300, 8)).astype(np.float32)
    label = table[:, 0] + random.normal(size=300) > 1
    targets = Binary().targets(label)
    fitted = ridge(table, targets, Binary(), 10.0, start=ridge(table, targets, Binary(), 100.0))
    expected = LogisticRegression(C=0.1, tol=1e-8).fit(table, label)
    assert fitted[:, 0] == pytest.approx([*expected.intercept_, *expected.coef_[0]], abs=5e-3)
