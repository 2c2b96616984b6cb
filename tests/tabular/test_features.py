import math

import numpy as np
import pytest

from cachedsum.data.windows import ENDLESS, Window
from cachedsum.tabular import features
from cachedsum.tabular.table import Table
from tests.data.test_windows import slow_history
from tests.helpers import at, prepare, random_records, write_meds

WHOLE = Window(4, -1, "recent")


def slow_statistics(history, window, cohort):
    before = history[: max(len(history) - window.tail, 0)]
    size = len(before) if window.size < 0 else window.size
    inside = range(len(before))[-size:] if window.source == "recent" else range(len(before))[:size]
    if not inside:
        return {}
    now = before[inside[-1]][1]
    kept = [
        row
        for at, row in enumerate(before[: inside[-1] + 1])
        if at in inside or row[1] is None or row[2] == "MEDS_BIRTH"
    ]
    hours = [math.inf if row[1] is None else (now - row[1]).total_seconds() / 3_600 for row in kept]
    births = [ago for row, ago in zip(kept, hours, strict=True) if row[2] == "MEDS_BIRTH"]
    found = {"age in years": births[0] / 24 / 365.25} if births else {}
    for code in {row[2] for row in kept} - {"MEDS_BIRTH"}:
        number, of_code = (
            cohort.codes.index(code),
            [(h, row[3]) for row, h in zip(kept, hours, strict=True) if row[2] == code],
        )
        found[f"{code}: hours since"] = math.log1p(of_code[-1][0]) if of_code[-1][0] < math.inf else np.nan
        for scale, limit in {"": math.inf, " in 30 days": 720, " in 24 hours": 24, " in 6 hours": 6}.items():
            found[f"{code}: count{scale}"] = math.log1p(sum(h <= limit for h, _ in of_code))
            values = [value for h, value in of_code if h <= limit and value is not None and math.isfinite(value)]
            values = np.arcsinh((np.array(values) - cohort.centre[number]) / cohort.spread[number]).clip(-5, 5)
            if len(values):
                named = {"mean": values.mean(), "min": values.min(), "max": values.max(), "spread": values.std()}
                named |= {"first": values[0], "last": values[-1], "change": values[-1] - values[0]}
                found |= {f"{code}: {name}{scale}": value for name, value in named.items()}
    return found


@pytest.mark.parametrize("window", [WHOLE, Window(2, 6, "recent"), Window(1, 9, "distant")])
@pytest.mark.parametrize("seed", range(3))
def test_statistics_equal_a_slow_reference(tmp_path, monkeypatch, seed, window):
    monkeypatch.setattr(features, "_PAIRS_AT_ONCE", 70)

    def stretched(time):
        return time and at((time - at(0)).total_seconds() ** 2 / 60)

    events, labels = ([(row[0], stretched(row[1]), *row[2:]) for row in rows] for rows in random_records(seed, 30))
    events += [(subject, at(-20_000_000), "MEDS_BIRTH", None) for subject in {row[0] for row in events} if subject % 2]
    data = prepare(write_meds(tmp_path, events, labels), tmp_path / "cache", depth=(0, ENDLESS))
    fitted = Table.in_memory(features.WindowFeatures, data, window).features
    assert len(set(fitted.statistics)) > 10
    for (subject, cutoff, _), row in zip(sorted(labels), fitted.table(data, window), strict=True):
        expected = slow_statistics(slow_history(events, subject, cutoff), window, data.cohort)
        for name, value in zip(fitted.names, row, strict=True):
            if ": " in name or name == "age in years":
                assert value == pytest.approx(
                    expected.get(name, 0 if ": count" in name else np.nan), abs=1e-4, nan_ok=True
                ), name
