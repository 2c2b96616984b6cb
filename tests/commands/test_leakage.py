"""What a run does about the audit's findings."""

import json
import re
import shlex

import pytest
import yaml

import cachedsum
from tests.data.test_audit import cohort


@pytest.mark.slow
def test_a_run_stops_with_lines_that_work_and_an_accepted_leak_opens_the_report(tmp_path, one_ray):
    code = 'it\'s "over": [x]'
    cohort(tmp_path / "meds", lambda label, _: [(50, code, int(label))])
    sweep = {"name": "leaky", "data": tmp_path / "meds", "tasks": {"task": tmp_path / "meds/labels"}, "exclude": ["C0"]}
    sweep |= {"summarizers": {}, "grid": {"N": 2, "seed": 0}, "model": {"width": 8}, "training": {"max_epochs": 1}}
    with pytest.raises(cachedsum.InputError, match="almost certainly give the labels away") as caught:
        cachedsum.run(sweep, tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()
    lines = [yaml.safe_load(line) for line in re.findall(r"(?m)^  (\w+: .*)", str(caught.value))]
    options = [shlex.split(option) for option in re.findall(r"(?m)^  --set (.*)", str(caught.value))]
    assert lines == [{"exclude": ["C0", code]}, {"delay": {code: "2d"}}, {"accept_leakage": {"task": [code]}}]
    for line, option in zip(lines, options, strict=True):
        assert cachedsum.load_sweep(sweep | line) == cachedsum.load_sweep(sweep, option)
        cachedsum.encode(sweep | line, quiet=True)
    audits = [json.loads(file.read_text())["findings"] for file in tmp_path.glob("default-cache/prepared*/*/audit*")]
    assert sorted(map(len, audits)) == [0, 0, 1]

    result = cachedsum.run(sweep | lines[2], tmp_path / "run", quiet=True)
    cachedsum.export(result.folder, tmp_path / "model")
    page, card = (tmp_path / "run/report/index.html").read_text(), (tmp_path / "model/MODEL_CARD.md").read_text()
    assert page.index("Accepted in the sweep") < page.index('class="answer"')
    assert card.index("Accepted in the sweep") < card.index("Research software")
