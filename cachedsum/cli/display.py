"""What the commands print."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from cachedsum.base.progress import format_duration

if TYPE_CHECKING:
    from cachedsum.commands.cache import CacheEntry
    from cachedsum.commands.status import Status

_LOG_WIDTH = 160
_CAUSES_SHOWN = 5


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _LOG_WIDTH)


def say(text: str = "") -> None:
    _console().print(text, soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD if sys.stdout.isatty() else box.MARKDOWN, show_edge=False)
    for header in headers:
        grid.add_column(header, overflow="fold")
    for row in rows:
        grid.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
    _console().print(grid)
    say()


def show_plan(plan: dict[str, Any]) -> None:
    from cachedsum.runs import leakage
    from cachedsum.runs.plan import UNDESCRIBED

    say(f"Sweep {plan['name']}{' (synthetic data)' if plan['synthetic'] else ''}. Splits: {plan['splits']}.\n")
    for task, about in plan["tasks"].items():
        kind = about["label"]["kind"] + ("; the splits below are those of fold 0" if plan["folds"] else "")
        say(
            f"Task {task} ({kind}): {about['events']:,} events of {about['codes']:,} codes before the prediction times."
        )
        rows = [
            [
                name,
                split["subjects"],
                split["labels"],
                split["distribution"],
                " / ".join(f"{length:,.0f}" for length in split["history_quartiles"]),
                f"{split['described']:.1%}",
            ]
            for name, split in about["splits"].items()
        ]
        table(["Split", "Subjects", "Labels", "Outcomes", "History length, quartiles", "Events described"], rows)
        shares = about["description_coverage"]
        table(
            ["Described by", "Share of events"],
            [
                ["the code itself" if source == UNDESCRIBED else source, f"{share:.1%}"]
                for source, share in shares.items()
            ],
        )
        if about["undescribed_codes"]:
            say(f"The commonest codes without a description: {', '.join(about['undescribed_codes'])}.")
        ties = ", ".join(f"{share:.0%} at N={n}" for n, share in about["audit"]["cut_inside_tie"].items())
        say(f"Tails that are cut inside a tie of times: {ties}.")
        for finding in about["audit"]["findings"]:
            say(leakage.describe(finding))
        audit = about["audit"]
        say(f"Leakage audit: {len(audit['findings']) or 'no'} findings. Checked: {audit['checked']}\n")
    rows = [
        [
            name,
            cost["kind"],
            cost["model"] or "",
            cost["distinct_texts"],
            cost["cached_texts"],
            format_duration(cost["estimated_seconds"]),
        ]
        for name, cost in plan["summarizers"].items()
    ]
    table(["Summarizer", "Kind", "Model", "Texts", "Cached", "Time to encode"], rows)
    arms = " + ".join(f"{count:,} {arm}" for arm, count in plan["trials_by_arm"].items())
    say(f"{plan['trials']:,} trials ({arms}), {plan['trials_done']:,} done.")
    say(f"Time to train on {plan['hardware']}: {format_duration(plan['estimated_training_seconds'])}.")
    for cell in plan["pointless_cells"]:
        say(f"Pointless for {cell['task']}: {cell['text']}")
    for warning in plan["warnings"]:
        say(f"Warning: {warning}")
    if plan["stops_run"]:
        say(f"\n`run` would stop. {plan['stops_run']}")


def show_status(status: "Status") -> None:
    state = "running" if status.running else "complete" if status.complete else "not running; `run` resumes it"
    pruned = f" and {status.count('pruned'):,} pruned" if status.count("pruned") else ""
    say(f"Sweep {status.name}: {status.count('done'):,} of {len(status.trials):,} trials done{pruned} ({state}).")
    states = ("done", "pruned", "failed", "pending") if pruned else ("done", "failed", "pending")
    counts = Counter((trial["task"], trial["arm"], trial["status"]) for trial in status.trials)
    rows = [
        [task, arm, *(counts[task, arm, state] for state in states)]
        for task, arm in dict.fromkeys(key[:2] for key in counts)
    ]
    table(["Task", "Arm", *map(str.capitalize, states)], rows)
    show_failures(status)


def show_failures(status: "Status") -> None:
    for cause, count in Counter(trial["error"] for trial in status.failures).most_common(_CAUSES_SHOWN):
        example = next(trial for trial in status.failures if trial["error"] == cause)
        axes = ("arm", "summarizer", "N", "S", "integration", "source", "seed")
        described = " ".join(f"{axis}={example[axis]}" for axis in axes if example.get(axis) is not None)
        say(f"{count:,} failed, such as {example['trial_id']} ({described}): {cause}")


def show_results(folder: str, report: str) -> None:
    from cachedsum.runs.analysis_package import analysis

    run = analysis.load(folder)
    for task in run.tasks:
        synthetic = " (SYNTHETIC data)" if run.manifest["synthetic"] else ""
        say(f"\nHeld-out {run.measure(task).name} on {task}{synthetic}, mean over seeds:")
        overview = analysis.overview(run, task)
        table(list(overview.columns), overview.to_numpy().tolist())
        for line in analysis.verdict(run, task):
            say(line)
        say()
        if run.manifest["tasks"][task]["audit"]["findings"]:
            say("The audit found possible LEAKAGE in this task. Read the top of the report.\n")
    say(f"Report:       {report}")
    say(f"Results:      {folder}")
    say(f"TensorBoard:  tensorboard --logdir {shlex.quote(folder)}")


def show_cache(entries: Sequence["CacheEntry"]) -> None:
    table(
        ["Id", "Kind", "Size", "About"],
        [[entry.id, entry.kind, decimal(entry.bytes), entry.about] for entry in entries],
    )
    say(f"{decimal(sum(entry.bytes for entry in entries))} in all.")
