"""`analysis` on run folders with simulated predictions, whose true effects are known."""

import io
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import analysis
from analysis.answer import answer
from analysis.figures import Chart
from analysis.rendering import Table
from benchmarks.simulated_run import FIRST_SUBJECT, write_simulated_run
from tests.helpers import cachedsum_cli

SMALL = {"grid.N": [8, 256], "grid.S": [256]}
FOLD_CHOICES = [
    {"integration": "film", "source": "recent"},
    {"integration": "token", "source": "distant"},
    {"integration": "film", "source": "recent"},
]
ONE_CELL = {"grid": {"N": 8}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return analysis.load(write_simulated_run(tmp_path_factory.mktemp("run"), 3_000, {"grid.N": [8, 16, 256]}))


@pytest.fixture
def no_pictures(monkeypatch):
    """Figures are still built, but not turned into PNG and PDF, which takes most of a report's time."""
    monkeypatch.setattr(Chart, "render", lambda chart, file_format: b"")


@pytest.fixture
def small_pictures(monkeypatch):
    """Each figure is painted once and coarsely, which is enough to fail on odd data or names."""

    def render(chart, file_format):
        if file_format == "png":
            chart.set_layout_engine("none")
            chart.savefig(io.BytesIO(), format="raw", dpi=20)
        return b""

    monkeypatch.setattr(Chart, "render", render)


@contextmanager
def edited_manifest(folder):
    manifest = json.loads((folder / "run.json").read_text())
    yield manifest
    (folder / "run.json").write_text(json.dumps(manifest))


def page(run, **options):
    with open(analysis.write_report(run, **options), encoding="utf-8") as file:
        return file.read().replace("\N{NO-BREAK SPACE}", " ")


def test_any_two_arms_are_paired_on_what_they_share(run):
    result = analysis.compare(run, {"integration": "film", "N": [8, 16]}, {"integration": "token"})
    film, token = (run.select(integration=name, N=[8, 16]).auroc.to_numpy() for name in ("film", "token"))
    assert (result.cells, len(result.differences), result.verdict) == (12, 36, "better")
    assert (result.score_a, result.score_b) == pytest.approx((film.mean(), token.mean()))

    protocol = result.paper_protocol(family_size=2)
    assert protocol["wilcoxon_p"] == pytest.approx(stats.wilcoxon(film, token).pvalue)
    assert protocol["bonferroni_p"] == 2 * protocol["wilcoxon_p"]
    assert protocol["cohens_d"] == pytest.approx(stats.ttest_rel(film, token).statistic / 6)
    assert protocol["normal_ci_high"] == pytest.approx(result.estimate + 1.96 * stats.sem(film - token))

    across_n = analysis.compare(run, {"arm": "baseline", "N": 8}, {"arm": "baseline", "N": 256})
    assert across_n.verdict == "worse" and across_n.paper_protocol()["wilcoxon_smallest_p"] == 0.25


@pytest.mark.parametrize(
    ("a", "message"), [({"n": 8}, "no axis `n`"), ({"N": 9}, "No finished trials"), ({"seed": 1}, "same seed")]
)
def test_a_question_without_an_answer_is_explained(run, a, message):
    with pytest.raises(analysis.AnalysisError, match=message):
        analysis.compare(run, a, {"arm": "baseline", "seed": 0})


def test_the_planted_effects_are_found(run):
    findings = analysis.Findings(run)
    assert findings.gain.verdict.tolist() == ["better", "better", "equivalent"]
    assert findings.design.groupby("axis").verdict.agg(set).to_dict() == {
        "S": {"equivalent"},
        "integration": {"better"},
        "source": {"better"},
    }
    closed = findings.gap_closed.iloc[0]
    assert closed.ci_low < 0.9 < closed.ci_high < 1.05
    assert answer(findings)[0].replace("\N{NO-BREAK SPACE}", " ").startswith("Summaries help up to N = 16.")


def test_best_is_chosen_on_tuning_alone(run):
    changed = analysis.load(run.folder.path)
    poor = changed.select(integration="token", source="distant", S=512).index
    changed.results.loc[poor, "tuning_auroc"] = 0.99
    assert analysis.Findings(changed).gain.a[0] == "cached, paper, N=8, S=512, token, distant"


def test_the_report_has_every_exhibit_and_no_patient(run, tmp_path):
    text = page(run, out=tmp_path)
    assert all(
        f"paper's {part}." in text
        for part in [*(f"Figure {n}" for n in range(2, 6)), *(f"Table {n}" for n in range(1, 9))]
    )
    assert len(list(tmp_path.glob("figures/*.pdf"))) == len(list(tmp_path.glob("figures/*.png"))) == 12
    assert {file.stem for file in tmp_path.glob("tables/*.csv")} == {
        file.stem for file in tmp_path.glob("tables/*.tex")
    }
    comparisons = pd.read_csv(tmp_path / "comparisons.csv")
    assert comparisons.estimate.between(comparisons.ci_low, comparisons.ci_high).all()
    assert (comparisons.p_adjusted >= comparisons.p_value).all()
    subjects = set(run.held_out(run.task()).subject_id.astype(str))
    for file in [*tmp_path.rglob("*.csv"), *tmp_path.rglob("*.tex")]:
        assert not subjects & set(file.read_text().replace(",", " ").split())
    assert f">{str(FIRST_SUBJECT)[:4]}" not in text and "http" not in text.replace("http-equiv", "").split("base64")[0]


def test_a_report_is_rewritten_only_when_something_changed(tmp_path, no_pictures):
    index = tmp_path / "report/index.html"
    analysis.write_report(write_simulated_run(tmp_path, overrides=SMALL))
    written = index.stat().st_mtime_ns
    assert analysis.write_report(tmp_path) == str(index) and index.stat().st_mtime_ns == written
    analysis.write_report(write_simulated_run(tmp_path, overrides=SMALL | {"grid.source": "recent"}))
    assert index.stat().st_mtime_ns != written and not (tmp_path / "report/figures/source.pdf").exists()


def test_an_incomplete_run_says_so_and_uses_complete_pairs(tmp_path, no_pictures):
    def status(trial):
        if trial.arm == "baseline" and trial.seed == 2:
            return "pending"
        return "failed" if trial.integration == "token" and trial.N == 8 else "done"

    run = analysis.load(write_simulated_run(tmp_path, overrides=SMALL, status=status))
    text = page(run)
    assert text.index("of 36 trials, 6 failed and 2 have not finished") < text.index("Summaries help")
    assert analysis.table(run, "missing").frame.set_index("arm").failed["cached, paper, token"] == 6
    assert analysis.Findings(run).gain.pairs.tolist() == [2, 2]


def test_the_answer_claims_nothing_about_an_n_without_results(tmp_path):
    write_simulated_run(tmp_path, overrides=SMALL, status=lambda trial: "done" if trial.N == 8 else "pending")
    text = answer(analysis.Findings(tmp_path))[0].replace("\N{NO-BREAK SPACE}", " ")
    assert text.startswith("Summaries help at N = 8.") and "N = 256 cannot be judged" in text


def test_cells_with_different_single_seeds_are_not_taken_for_repeats(tmp_path):
    def status(trial):
        return "done" if trial.seed == (trial.N == 8) else "failed"

    write_simulated_run(tmp_path, overrides=SMALL, status=status)
    assert "With one seed" in analysis.compare(tmp_path, {"arm": "cached"}, {"arm": "baseline"}).advice


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"status": lambda trial: "pending"}, "No cached trial and its baseline have both finished"),
        ({"status": lambda trial: "done" if trial.arm == "cached" else "failed"}, "No cached trial and its baseline"),
        ({"prevalence": 0.0}, "the rarer class has 0 held-out subjects"),
        ({"rows": 12, "overrides": ONE_CELL}, "This run cannot say whether summaries help"),
        ({"overrides": SMALL | {"grid.seed": 0}}, "leave out how much results vary between training runs"),
        ({"overrides": SMALL | {"summarizers": {}}}, "The sweep has no summarizer"),
        ({"overrides": {"grid": {"N": 8}, "oracle": None}}, "the one configuration that was tried"),
    ],
)
def test_thin_runs_still_get_an_honest_report(tmp_path, small_pictures, options, expected):
    run = write_simulated_run(tmp_path, **{"overrides": SMALL} | options)
    assert expected in page(run)
    assert analysis.overview(run).N[0] == "8"


def test_several_tasks_and_hostile_names_stay_text(tmp_path, small_pictures):
    names = ["<script>alert(1)</script>", "=HYPERLINK(1)", "../$\\bad{_}%$"]
    summarizers = {name: {"kind": "text", "model": "m"} for name in names[1:]}
    overrides = {
        "name": names[0],
        "tasks": {names[0]: "a", names[2]: "b"},
        "summarizers": summarizers,
        "grid": {"N": 8},
    }
    text = page(write_simulated_run(tmp_path, overrides=overrides))
    assert "<script>" not in text and "&lt;script&gt;" in text
    assert len(list(tmp_path.glob("report/figures/*roc.pdf"))) == 2
    assert "'=HYPERLINK(1)" in pd.read_csv(tmp_path / "report/comparisons.csv").summarizer.tolist()
    latex = Table("t", "c", pd.DataFrame({"name": names[2:]}), {"Name": "{name}"}).to_latex()
    assert r"../\$\textbackslash{}bad\{\_\}\%\$ \\" in latex
    with pytest.raises(analysis.AnalysisError, match="Name one task"):
        analysis.compare(tmp_path, {"arm": "cached"}, {"arm": "baseline"})


def test_a_figure_shows_in_a_notebook(run):
    assert analysis.figure(run, "calibration")._repr_png_().startswith(b"\x89PNG")


def test_analysis_needs_neither_cachedsum_nor_torch_nor_ray(tmp_path_factory, tmp_path):
    run = write_simulated_run(tmp_path_factory.mktemp("small"), overrides={"grid": {"N": 8}, "oracle": None})
    script = (
        f"import sys, analysis; print(analysis.write_report({run.as_uri()!r}, {str(tmp_path)!r}))\n"
        "assert not {'cachedsum', 'torch', 'ray'} & set(sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(tmp_path / "index.html")


def test_report_works_beside_the_users_own_analysis_py(tmp_path):
    write_simulated_run(tmp_path / "run", overrides=ONE_CELL, status=lambda trial: "pending")
    (tmp_path / "analysis.py").write_text("import cachedsum\nif __name__ == '__main__': print(cachedsum.report('run'))")
    for command in (["-m", "cachedsum", "report", "run"], ["analysis.py"]):
        assert subprocess.check_output([sys.executable, *command], cwd=tmp_path, text=True).endswith("index.html\n")
    assert cachedsum_cli("report", "run", cwd=tmp_path).returncode == 0


def test_a_newer_or_broken_folder_is_refused(run, tmp_path):
    copy = shutil.copytree(run.folder.path, tmp_path / "copy")
    next((copy / "predictions").iterdir()).write_text("cut short")
    with pytest.raises(analysis.AnalysisError, match="missing or damaged"):
        analysis.comparisons(copy)
    (copy / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(analysis.AnalysisError, match="Upgrade"):
        analysis.load(copy)


def test_with_varied_settings_the_baseline_gets_its_own_best(tmp_path, no_pictures):
    overrides = {"grid": {"N": 8, "learning_rate": [1e-2, 1e-3]}}
    run = analysis.load(write_simulated_run(tmp_path, 3_000, overrides))
    run.results.loc[run.select(arm="cached", learning_rate=1e-2).index, "tuning_auroc"] = 0.99
    findings = analysis.Findings(run)
    assert (findings.gain.a[0][-18:], findings.gain.b[0]) == ("learning_rate=0.01", "baseline, learning_rate=0.001")
    assert findings.gain.pairs[0] == 3 and findings.average_gain.estimate[0] > findings.gain.estimate[0]
    assert "learning rate 0.001 against learning rate 0.01" in page(run)


def test_each_budget_names_the_best_model_within_it(run):
    rows = analysis.table(run, "budgets").frame
    for row in rows.itertuples():
        within = run.select().query(f"{row.cost} <= {row.budget}")
        assert row.tuning == pytest.approx(within.tuning_auroc.max())
    assert rows.query("cost == 'inference_ms'").model.iloc[0].startswith("N=8, paper summary, FiLM, recent history")


def test_summarizers_with_axes_of_their_own_can_be_compared(tmp_path):
    whole = {"kind": "text", "model": "m", "S": "all", "integration": "token"}
    write_simulated_run(tmp_path, 3_000, {"grid": {"N": 8}, "summarizers.whole": whole})
    result = analysis.compare(tmp_path, {"summarizer": "paper"}, {"summarizer": "whole"})
    assert (len(result.differences), result.verdict) == (3, "better")
    assert analysis.Findings(tmp_path).design.axis.tolist() == ["summarizer"]


def test_a_report_replaces_only_an_earlier_report(tmp_path):
    run = write_simulated_run(tmp_path / "run", overrides=ONE_CELL, status=lambda trial: "pending")
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "index.html").write_text("mine")
    with pytest.raises(analysis.AnalysisError, match=r"index\.html is no part of an earlier report"):
        analysis.write_report(run, folder)
    assert [file.read_text() for file in folder.iterdir()] == ["mine"]
    (folder / "index.html").rename(folder / "other.html")
    assert "0.01 AUROC" in page(run, out=folder) and "0.02 AUROC" in page(run, out=folder, margin=0.02)
    assert (folder / "other.html").read_text() == "mine"


def test_the_chosen_model_has_the_best_mean_and_a_typical_seed(run):
    changed = analysis.load(run.folder.path)
    changed.results["tuning_auroc"] = 0.6
    steady, lucky = (changed.select(integration=name, source="recent", S=256, N=16) for name in ("token", "film"))
    changed.results.loc[steady.index, "tuning_auroc"] = [0.86, 0.78, 0.81]
    changed.results.loc[lucky.index, "tuning_auroc"] = [0.6, 0.95, 0.6]
    choice = analysis.chosen(changed)
    assert choice.trial_id == steady.trial_id.iloc[2] and analysis.Findings(changed).best["integration"] == "token"
    assert "0.817 over 3 seeds, on 1,500 subjects with" in choice.explanation

    changed.results.loc[changed.select(arm="baseline", N=256).index, "tuning_auroc"] = 0.9
    assert analysis.chosen(changed).explanation.startswith("The chosen model is the baseline")
    changed.manifest["tasks"][changed.task()]["splits"]["tuning"]["positives"] = 4
    assert analysis.chosen(changed).trial_id == choice.trial_id
    assert (
        "4 positive labels" in analysis.chosen(changed).explanation
        and "too little evidence" in analysis.chosen(changed).explanation
    )


def test_the_report_names_no_rare_class_and_doubts_a_perfect_score(tmp_path, no_pictures):
    write_simulated_run(tmp_path, overrides=ONE_CELL)
    with edited_manifest(tmp_path) as manifest:
        [task] = manifest["tasks"].values()
        del task["audit"]["checked"]  # as the first release wrote it
        task["splits"]["train"] |= {"class_subjects": {"home": 99, "Bath": 1}, "distribution": "99% home, 1% Bath"}
    pd.read_parquet(tmp_path / "results.parquet").assign(tuning_auroc=1.0).to_parquet(tmp_path / "results.parquet")
    text = page(tmp_path)
    assert "99% home, 1% in a small class" in text and "usually comes from a leak" in text
    assert "Bath" not in (tmp_path / "report/tables/cohort.csv").read_text()


def test_stale_is_compared_with_a_recent_summary_even_if_a_distant_one_is_best(tmp_path):
    run = analysis.load(write_simulated_run(tmp_path, overrides=SMALL | {"grid.N": 8, "controls.stale": 9}))
    run.results.loc[run.select(arm="cached", source="distant").index, "tuning_auroc"] = 0.99
    [control] = analysis.Findings(run).controls.itertuples()
    assert "recent" in control.a and "recent" in control.b and control.comparison.startswith("The recent summary")


def test_unknown_controls_summarizers_and_integrations_are_reported_by_name(tmp_path, no_pictures):
    write_simulated_run(tmp_path, overrides=ONE_CELL | {"controls.no_tail": True})
    results = pd.read_parquet(tmp_path / "results.parquet")
    results = results.replace({"arm": {"no_tail": "reversed", "oracle": "forest"}, "integration": {"film": "gate"}})
    results.loc[results.arm == "forest", ["N", "S"]] = None  # it models the whole history
    results.to_parquet(tmp_path / "results.parquet")
    with edited_manifest(tmp_path) as manifest:
        manifest["sweep"]["oracle"] = None
        manifest["summarizers"]["paper"] = {"kind": "wavelet", "key": "0"}

    controls = analysis.table(tmp_path, "controls").frame
    assert controls.comparison.tolist() == [f"Summary against the control “{arm}”" for arm in ("forest", "reversed")]
    assert controls.b.tolist() == ["forest", "reversed, paper, N=8, S=256, gate, recent"]
    summary, methods = page(tmp_path).split('class="answer"')[1].split("<h2>Methods</h2>")
    assert all(f"the control “{arm}”" in summary.split("</div>")[0] for arm in ("forest", "reversed"))
    assert "The controls were: the control “forest”; the control “reversed”." in methods
    assert "of the kind “wavelet”" in methods and "through gate" in methods
    assert analysis.compare(tmp_path, {"summarizer": "paper"}, {"arm": "baseline"}).cells == 1


def test_no_sentence_speaks_of_tests_that_were_not_made(tmp_path, no_pictures):
    text = page(write_simulated_run(tmp_path, rows=12, overrides=ONE_CELL))
    assert "tests in this table" not in text and "were tested" not in text


@pytest.mark.parametrize(
    ("shares", "sentence"),
    [
        ((0.0, 1.0), "No code has a description, so the codes themselves are used."),
        ((0.75, 0.25), "75.0% from codes.parquet. For the other events, the codes themselves are used."),
        ((1.0, 0.0), "Events that have a description: 100.0% from codes.parquet."),
    ],
)
def test_the_sources_of_descriptions_are_told_in_ordinary_words(run, shares, sentence):
    changed = analysis.load(run.folder.path)
    coverage = {"user table": 0.0, "codes.parquet": shares[0], "own words": shares[1]}
    changed.manifest["tasks"][changed.task()]["description_coverage"] = coverage
    caption = analysis.table(changed, "cohort").caption
    assert caption.endswith(sentence) and "user table" not in caption


def test_each_fold_chooses_for_itself_and_the_report_pools_them(tmp_path, small_pictures):
    overrides = SMALL | {"folds": 3, "scores": ["weak", "strong"], "subgroups": ["sex", "age"]}
    run = analysis.load(write_simulated_run(tmp_path, 400, overrides | {"controls.shuffled": True}))
    run.results.loc[run.select(integration="token", source="distant", fold=1).index, "tuning_auroc"] = 0.99
    picks = [run.select(arm="cached", N=8, seed=0, fold=fold, **choice) for fold, choice in enumerate(FOLD_CHOICES)]
    findings, rows = analysis.Findings(run), pd.concat(run.predictions(pick.trial_id.item()) for pick in picks)
    assert findings.trials(N=8, seed=0, **findings.best).auroc.item() == pytest.approx(
        roc_auc_score(rows.boolean_value, rows.predicted_boolean_probability)
    )
    assert findings.gain[["subjects", "seeds", "pairs"]].iloc[0].tolist() == [600, 3, 3]
    assert analysis.compare(run, {"arm": "cached", "fold": 1}, {"arm": "baseline"}).subjects == 200
    assert analysis.chosen(run).trial_id in run.select(fold=0).trial_id.tolist()

    text = page(run)
    assert "FiLM or token injection by fold" in text and "600 subjects in 3-fold cross-validation" in text
    assert text.index("It is worse than strong") < text.index("It is better than weak") < text.index("<h2>")
    figures = pd.read_csv(tmp_path / "report/performance.csv", keep_default_na=False).query("metric == 'auroc'")
    assert list(figures) == ["task", "model", "subgroup", "metric", "estimate", "ci_low", "ci_high"]
    assert figures.query("subgroup == ''").model.tolist() == ["chosen", "weak", "strong", "baseline", "shuffled"]
    assert {"sex: female", "sex: male"} < set(figures.subgroup)


def test_a_run_of_one_cell_gets_none_of_the_papers_figures(tmp_path, no_pictures):
    text = page(write_simulated_run(tmp_path, overrides=ONE_CELL | {"oracle": None}))
    drawn = {file.stem for file in tmp_path.glob("report/figures/*.pdf")}
    assert drawn == {"roc", "precision_recall", "calibration", "decision_curve", "history"}
    assert "paper's" not in text and "TRIPOD+AI" in text
