import numpy as np
import pytest

from cachedsum.tabular.ranges import Ranges


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_and_empty_ranges_equal_slices(seed):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=random.integers(1, 90))
    start, stop = np.sort(random.integers(len(numbers) + 1, size=(2, seed * 3)), axis=0)
    for operation, nothing in [(np.add, 0), (np.minimum, np.inf), (np.maximum, -np.inf)]:
        expected = [operation.reduce(numbers[a:b], initial=nothing) for a, b in zip(start, stop, strict=True)]
        assert Ranges(start, stop).reduce(operation, numbers, nothing).tolist() == pytest.approx(expected)
