"""Our outputs in the programs that people open them with."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import analysis
from tests.helpers import tensorboard_on


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on the PATH")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    offline.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


def test_the_report_opens_offline_and_alone(finished, browser, tmp_path):
    shutil.copy(finished["run"] / "report/index.html", tmp_path)
    page, problems = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
    page.goto((tmp_path / "index.html").as_uri())
    assert "held-out AUROC goes from" in page.inner_text(".summaries")
    assert "times in 100" in page.inner_text(".answer")
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 4 and min(widths) > 500 and not problems
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.fixture
def tensorboard(finished):
    with tensorboard_on(finished["run"], trials=12) as address:
        yield address


def test_tensorboard_shows_curves_and_a_full_hparams_table(tensorboard, browser):
    page = browser.new_page(viewport={"width": 2200, "height": 1000})
    page.goto(f"{tensorboard}/#scalars")
    for text in ("outcome_cached_pooled_N4_S24_film_recent_seed0", "tuning"):
        page.locator("tf-scalar-dashboard").get_by_text(text).first.wait_for()
    page.goto(f"{tensorboard}/#hparams")
    rows = page.locator("tf-hparams-table-view tbody tr")
    rows.nth(11).wait_for()
    # A cell's content is slotted in from elsewhere in the page.
    cells = "rows => rows.map(row => [...row.querySelectorAll('slot')].map(slot => slot.assignedNodes()[0].innerText))"
    [headings] = page.locator("tf-hparams-table-view thead tr").evaluate_all(cells)
    assert [heading.strip() for heading in headings[2:7]] == ["N", "S", "arm", "integration", "source"]
    assert any("held_out/auroc" in heading for heading in headings)
    assert rows.count() == 12
    table = [dict(zip(headings[2:], row[2:-1], strict=True)) for row in rows.evaluate_all(cells)]
    assert not {heading for row in table for heading, cell in row.items() if not cell.strip()}


def test_meds_evaluation_agrees(finished, tmp_path):
    evaluator = os.environ.get("MEDS_EVALUATION_CLI") or shutil.which("meds-evaluation-cli")
    if not evaluator:
        pytest.skip("needs meds-evaluation-cli on the PATH, or in MEDS_EVALUATION_CLI")
    chosen = analysis.chosen(finished["run"]).trial_id
    trial = pd.read_parquet(finished["run"] / "results.parquet").set_index("trial_id").loc[chosen]
    file = finished["run"] / f"predictions/{chosen}.parquet"
    subprocess.run(
        [evaluator, f"predictions_path={file}", f"output_file={tmp_path}/out.json"], check=True, cwd=tmp_path
    )
    theirs = json.loads((tmp_path / "out.json").read_text())["samples_equally_weighted"]
    ours = {"roc_auc_score": trial.auroc, "average_precision_score": trial.auprc}
    rows = pd.read_parquet(file)
    ours["binary_accuracy"] = (rows.predicted_boolean_value == rows.boolean_value).mean()
    ours["brier_score"] = analysis.table(finished["run"], "performance").frame.set_index("metric").estimate["brier"]
    assert {name: theirs[name] for name in ours} == pytest.approx(ours, abs=1e-6)


def test_the_model_folder_runs_under_meds_dev(finished, shared_ray, tmp_path):
    if not (program := os.environ.get("MEDS_DEV_MODEL") or shutil.which("meds-dev-model")):
        pytest.skip("needs meds-dev-model on the PATH, or in MEDS_DEV_MODEL")
    programs, meds = Path(program).parent, finished["home"] / "meds"
    [installed] = programs.parent.glob("lib/*/site-packages/MEDS_DEV")
    package = shutil.copytree(installed, tmp_path / "package/MEDS_DEV")
    shutil.copytree(Path(__file__).parents[1] / "integrations/meds-dev/cachedsum", package / "models/cachedsum")
    path = f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PYTHONPATH": str(package.parent), "PATH": path}

    def meds_dev(command, **options):
        arguments = [programs / f"meds-dev-{command}", *(f"{name}={value}" for name, value in options.items())]
        subprocess.run(arguments, check=True, env=environment, cwd=tmp_path)

    data = {"dataset_name": "data", "dataset_dir": meds, "task_name": "task", "labels_dir": meds / "labels"}
    meds_dev(
        "model",
        model="cachedsum",
        mode="full",
        dataset_type="full",
        output_dir=tmp_path / "out",
        **data,
    )
    meds_dev("evaluation", predictions_dir=tmp_path / "out/data/task/predict", output_dir=tmp_path / "scores")
    run = analysis.load(tmp_path / "out/data/task/train/run")
    [file] = tmp_path.glob("out/data/task/predict/**/*.parquet")
    assert pd.read_parquet(file).iloc[:, :3].equals(run.held_out("task").iloc[:, :3])
    scores = json.loads((tmp_path / "scores/results.json").read_text())["samples_equally_weighted"]
    assert scores["roc_auc_score"] == pytest.approx(run.select(arm="cached").auroc.item(), abs=1e-3)
