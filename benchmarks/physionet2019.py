"""The hourly sepsis study of docs/results.md: `ward` beside LightGBM, and what a daily refresh loses.

python -m benchmarks.physionet2019 SOURCE FOLDER

SOURCE holds the training sets. FOLDER gets the MEDS root, the cache, the runs and the figure. Only in a new one is the
time that of a cold cache.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import analysis
import cachedsum
from analysis.auroc import BinaryLabels
from analysis.paired import PairedTest
from benchmarks import sepsis_reference as reference
from benchmarks.commands import watch
from benchmarks.physionet2012 import interval
from cachedsum.base.storage import Location
from cachedsum.bundle.predictor import Predictor
from cachedsum.data.meds import Dataset
from cachedsum.data.splits import find_splits

LIVE = {"arm": "cached", "refresh_hours": 0, "N": 8}
DAILY = {"arm": "cached", "refresh_hours": 24}
MODELS = {
    "The last 8 events": {"arm": "baseline", "N": 8},
    "The last 32 events": {"arm": "baseline", "N": 32},
    "A daily summary": DAILY | {"arm": "no_tail", "N": 32},
    "A daily summary + 8 events": DAILY | {"N": 8},
    "A daily summary + 32 events": DAILY | {"N": 32},
    "A live summary + 8 events": LIVE,
}
REFERENCE = "LightGBM on plain running statistics"
RISK = "predicted_boolean_probability"
REPLAYED_STAYS = 300


def run_ward(meds, out, *changes):
    changes = f"data={meds}", f"tasks={{sepsis: {meds}/labels/sepsis}}", f"cache={out.parent}/cache", *changes
    return watch("run", "ward", "--out", out, *(f"--set={change}" for change in changes), memory=True)


def risks_of(run, selection):
    """Per seed, the rows of `tuning` and of `held_out`."""
    trials = run.select(**selection).sort_values("seed").trial_id
    return [
        (pd.read_parquet(run.folder.address_of(f"trials/{trial}/tuning.parquet")), run.predictions(trial))
        for trial in trials
    ]


def risks_of_reference(meds, seeds):
    labels, table = reference.running_statistics(meds)
    dataset = Dataset.open(Location.parse(meds))
    split = find_splits(dataset, None).assign(labels.subject_id.to_numpy(), dataset.shards[0])
    models = (reference.fit(table, labels.boolean_value.to_numpy(), split == 0, split == 1, seed) for seed in seeds)
    return [
        [labels[split == role].assign(**{RISK: model.predict(table[split == role])}) for role in (1, 2)]
        for model in models
    ]


def scores(risks):
    """Per seed: the AUROC, each subject's part in its error, the utility at tuning's best threshold, the mean risk."""
    for tuning, held_out in risks:
        labels, risk = BinaryLabels(held_out.boolean_value.to_numpy(), held_out.subject_id), held_out[RISK].to_numpy()
        threshold = reference.best_threshold(tuning, tuning[RISK].to_numpy())
        yield *labels.auroc(risk), reference.utility(held_out, risk, threshold), risk.mean()


def print_table(run, results):
    held_out = run.held_out("sepsis")
    septic = held_out.groupby("subject_id").boolean_value.any().sum()
    print(
        f"{held_out.subject_id.nunique():,} held-out stays, {septic} septic; rate {held_out.boolean_value.mean():.4f}"
    )
    live_auroc, live_influence, *_ = results["A live summary + 8 events"]
    for name, (auroc, influence, utility, mean_risk) in results.items():
        test = PairedTest.of(live_auroc - auroc, live_influence - influence, septic)
        difference = "{:+.3f} [{:+.3f}, {:+.3f}]".format(test.estimate, *test.interval)
        print(f"| {name} | {auroc.mean():.4f} | {utility.mean():.3f} | {mean_risk.mean():.4f} | {difference} |")
    print("Daily + 32 events, minus no tail:", interval(analysis.compare(run, DAILY | {"N": 32}, {"arm": "no_tail"})))
    print(analysis.table(run, "refresh").to_text_frame().to_string(index=False))


def draw(results, file):
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.add_subplot()
    colours = ["#0072B2" if MODELS.get(name) == LIVE else "#666666" for name in results]
    for row, ((auroc, *_), colour) in enumerate(zip(results.values(), colours, strict=True)):
        axes.scatter(auroc.mean(), row, color=colour, zorder=2)
        axes.annotate(f"{auroc.mean():.3f}", (auroc.mean(), row), (7, -3.5), textcoords="offset points", color=colour)
    axes.set_yticks(range(len(results)), list(results))
    axes.get_yticklabels()[colours.index("#0072B2")].set(color="#0072B2", fontweight="bold")
    axes.margins(0.12)
    axes.invert_yaxis()
    axes.set_xlabel("Held-out AUROC for sepsis, hour by hour; mean over 3 seeds")
    axes.grid(axis="x", color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=150)


def replay(run, meds, bundle):
    """Held-out stays go through `follow`, with a save and a restore every ten hours."""
    trial = run.select(**LIVE).trial_id.iloc[0]
    model = Predictor(bundle if bundle.exists() else cachedsum.export(run.folder.address, bundle, trial))
    expected = run.predictions(trial)
    stays = expected.subject_id.unique()[:: max(expected.subject_id.nunique() // REPLAYED_STAYS, 1)]
    events = pd.read_parquet(meds / "data", filters=[("subject_id", "in", stays)]).groupby("subject_id")
    errors, sizes, adding, predicting, added = [], [], 0.0, 0.0, 0
    for stay in stays:
        patient, record = model.follow(), events.get_group(stay).iloc[::-1]
        waiting = list(zip(record.time.to_numpy().tolist(), record.code, record.numeric_value, strict=True))
        rows, added = expected[expected.subject_id == stay], added + len(waiting)
        for hour, (now, risk) in enumerate(zip(rows.prediction_time.to_numpy().tolist(), rows[RISK], strict=True)):
            started = time.perf_counter()
            while waiting and (waiting[-1][0] or now) <= now:
                patient.add(*waiting.pop())
            halfway = time.perf_counter()
            errors.append(abs(patient.predict(now) - risk))
            adding, predicting = adding + halfway - started, predicting + time.perf_counter() - halfway
            if hour % 10 == 9:
                sizes.append(len(saved := patient.save()))
                patient = model.follow(saved)
    print(
        f"Replay of {len(stays)} stays: largest error {max(errors):.1e}, largest state {max(sizes):,} bytes, "
        f"{added / adding:,.0f} events or {len(errors) / predicting:,.0f} predictions a second"
    )


if __name__ == "__main__":
    source, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    if not (meds := folder / "meds").exists():
        cachedsum.import_physionet2019(source, meds)
    ward = run_ward(meds, folder / "run")
    stages = ", ".join(f"{name} {seconds:.0f} s" for name, seconds in ward.seconds.items())
    print(f"`ward`: {ward.total:.0f} s ({stages}), {max(ward.peak_gb.values()):.1f} GB", flush=True)
    replay(analysis.load(folder / "run"), meds, folder / "model")
    run_ward(meds, folder / "run", "grid.refresh=[0, 24h]", "grid.N=[8, 32]", "controls.no_tail=true")
    run = analysis.load(folder / "run")
    risks = {name: risks_of(run, selection) for name, selection in MODELS.items()}
    risks[REFERENCE] = risks_of_reference(meds, run.values("seed"))
    results = {name: list(map(np.array, zip(*scores(of_model), strict=True))) for name, of_model in risks.items()}
    print_table(run, results)
    draw(results, folder / "physionet2019.png")
