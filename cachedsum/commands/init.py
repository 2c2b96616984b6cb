"""`cachedsum init`: write a sweep file that fits a data set and the hardware."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cachedsum.base.choices import BUILTIN, SMALL_ENCODER
from cachedsum.base.errors import InputError
from cachedsum.base.progress import Reporter
from cachedsum.base.storage import Location, PathLike
from cachedsum.commands import steps
from cachedsum.config.sweep_file import load_sweep
from cachedsum.data import tables, writer
from cachedsum.data.code_rules import matching
from cachedsum.data.cohort import Cohort
from cachedsum.data.meds import Dataset, Shard
from cachedsum.data.splits import TRAIN
from cachedsum.data.words import Texts, share_without_a_column
from cachedsum.distributed.cluster import Cluster
from cachedsum.runs import leakage
from cachedsum.runs.advice import FEW, held_out_evidence
from cachedsum.runs.open_sweep import OpenSweep
from cachedsum.runs.plan import UNDESCRIBED, Plan
from cachedsum.runs.trials import safe_name
from cachedsum.tabular.live_features import MOST_CHANNELS

PAPERS_MODEL = "thomas-sounack/BioClinical-ModernBERT-base"
SMALL_MODEL = "ibm-granite/granite-embedding-small-english-r2"

_MIMIC_SIGNS = ("TRANSFER_TO//*", "HOSPITAL_ADMISSION//*", "DIAGNOSIS//ICD//*")
_MIMIC_EXCLUDE = {
    "MEDS_DEATH*": "a death outside hospital is stamped at midnight, up to a day early",
    "HOSPITAL_DISCHARGE//DIED": "says the same",
}
_MIMIC_DELAY = {
    "DIAGNOSIS//*": ("7d", "stamped at discharge, but coded afterwards"),
    "DRG//*": ("7d", "likewise"),
    "PROCEDURE//ICD//*": ("30d", "billed afterwards, and in older ETLs stamped inside the stay"),
    "HCPCS//*": ("30d", "billed afterwards, and stamped inside the stay"),
}
_ENOUGH_HELD_OUT = 100  # subjects with the rarest outcome, as is usually asked of a validation
_KEYS = ("subject_id", "prediction_time")
_PATIENT_COLUMN = re.compile(r"uniquepid|mrn|labels_subject_id|(patient|person)[ _]?(id|nbr|number)?", re.IGNORECASE)
_SAMPLED_SHARDS = 3
_TAILS, _SIZES = (8, 16, 32, 64, 128, 256), (128, 256, 512)
# What one CPU core gets through in about ten minutes, in events: with the small language model, and in one epoch each.
_TEXT_EVENTS_PER_CORE, _TRAINED_EVENTS_PER_CORE = 250_000, 2_000_000


def init(
    data: PathLike,
    labels: PathLike | Sequence[PathLike],
    out: PathLike = "sweep.yaml",
    *,
    address: str | None = None,
    quiet: bool = False,
) -> str:
    """Write a commented sweep for these tasks to `out`, which has to be new. Returns its path.

    It prepares the data to measure the histories.
    """
    file, root = Location.parse(out), Location.parse(data)
    if file.exists():
        raise InputError(f"{file} exists. Choose another --out, or delete it.")
    tasks = _named([labels] if isinstance(labels, str | os.PathLike) else labels)
    sampled = sorted(Dataset.open(root).shards, key=lambda shard: -shard.size)[:_SAMPLED_SHARDS]
    (exclude, delay), texts = _mimic_rules(sampled), Texts.of(sampled)
    draft = {"name": "draft", "data": str(root), "tasks": tasks, "grid": {"N": 8}}
    draft["summarizers"] = {"recommended": {"kind": "live"}}  # so that whole histories are audited
    draft["refine"] = texts.to_refine
    draft |= {"exclude": list(exclude), "delay": {pattern: duration for pattern, (duration, _) in delay.items()}}
    opened = OpenSweep.open(load_sweep(draft))
    with Cluster.for_sweep(opened, address, Reporter(quiet)) as cluster:
        hardware = cluster.start().hardware
        cores, about = None if hardware.device == "cuda" else hardware.slots(1, 1), str(hardware)
        cohorts = steps.prepare(opened, cluster)
        plan = Plan(opened, cohorts, steps.audit(opened, cohorts, cluster), hardware.best_precision)

    def path(place: str) -> str:
        is_near = file.is_local and place.startswith(f"{file.parent.parent.path.rstrip('/')}/")
        return _quoted(
            os.path.relpath(place, file.parent.path) if is_near and file.parent.parent.path != "/" else place
        )

    lines = [f"# Fitted to this data and to {about}. Check it with `cachedsum plan`, then `cachedsum run` it."]
    lines += [f"name: {_quoted(safe_name(next(iter(tasks))))}", f"data: {path(str(root))}", "tasks:"]
    for name, source in tasks.items():
        lines += [*_task_comments(plan, name), f"  {_quoted(name)}: {path(source)}"]
    lines += [
        *_validation(plan),
        *_descriptions(plan),
        *_rules(exclude, delay),
        *_refining(texts),
        *_design(list(plan.cohorts.values()), cores, _recommended(plan, texts)),
    ]
    file.write_bytes("\n".join([*lines, ""]).encode())
    return str(file)


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z./][\w./-]*[/_][\w./-]*", text, re.ASCII)
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _comment(text: str, indent: str = "") -> str:
    return f"{indent}# " + "".join(character if character.isprintable() else " " for character in text)


def _named(sources: Sequence[PathLike]) -> dict[str, str]:
    tasks: dict[str, str] = {}
    for source in map(str, sources):
        place = source if source.startswith(BUILTIN) else str(Location.parse(source))
        stem = safe_name(Path(place.removeprefix(BUILTIN)).name.split(".")[0])
        tasks[stem if stem not in tasks else f"{stem}_{len(tasks) + 1}"] = place
    return tasks


def _mimic_rules(shards: list[Shard]) -> tuple[dict[str, str], dict[str, tuple[str, str]]]:
    """Nothing unless the codes are MIMIC's; and only patterns that match, since others are refused."""
    found: set[str] = set()
    for shard in shards:
        found.update(
            tables.distinct_texts(shard.file, tables.read_parquet(shard.file, ["code"]), "code")[0].to_pylist()
        )
    codes = list(found)
    if sum(matching(pattern, codes).any() for pattern in _MIMIC_SIGNS) < 2:
        return {}, {}
    exclude = {pattern: reason for pattern, reason in _MIMIC_EXCLUDE.items() if matching(pattern, codes).any()}
    return exclude, {pattern: rule for pattern, rule in _MIMIC_DELAY.items() if matching(pattern, codes).any()}


def _task_comments(plan: Plan, task: str) -> list[str]:
    about = plan.describe(task)
    train = about["splits"]["train"]
    low, median, high = train["history_quartiles"]
    summary = f"{about['label']['kind'].capitalize()}; {train['labels']:,} train labels, {train['distribution']}."
    texts = [f"{summary} Histories have {median:,.0f} events (quartiles {low:,.0f} and {high:,.0f})."]
    texts += map(leakage.describe, about["audit"]["findings"])
    return [_comment(text, "  ") for text in texts]


def _validation(plan: Plan) -> list[str]:
    evidence, count = min((held_out_evidence(plan.describe(task)) for task in plan.opened.labels), key=lambda e: e[1])
    lines = ["# folds: 5    # cross-validation, in place of one held-out split"]
    if count < _ENOUGH_HELD_OUT:
        lines = [f"folds: 5    # one split would hold out only {evidence}"]
    if not (file := plan.opened.dataset.root / writer.ATTRIBUTES_FILE).is_file():
        return lines
    columns = [name for name in tables.TableFile.open(file, ["subject_id"]).names if name not in _KEYS]
    lines.append(_comment(f"The next three keys name columns of the attributes: {', '.join(columns)}."))
    for name in filter(_PATIENT_COLUMN.fullmatch, columns):
        rows = tables.read_parquet(file, ["subject_id", name])
        if not rows[name].null_count and len(rows[name].unique()) < len(rows["subject_id"].unique()):
            lines.append(f"split_by: {json.dumps(name)}    # some patients are several subjects")
            break
    else:
        lines.append("# split_by: COLUMN    # what no split may divide, such as a patient's stays")
    return [*lines, "# scores: [COLUMN]    # to compare with", "# subgroups: [COLUMN]    # to report on"]


def _descriptions(plan: Plan) -> list[str]:
    share = max(plan.describe(task)["description_coverage"][UNDESCRIBED] for task in plan.opened.labels)
    advice = [
        f"# {share:.0%} of the events have no description, so a language model reads only their code's own words.",
        "# descriptions: names.csv    # with the columns code and description; or MIMIC's folder, for its d_*.csv.gz",
    ]
    return advice if share > FEW else []


def _rules(exclude: dict[str, str], delay: dict[str, tuple[str, str]]) -> list[str]:
    lines = ["", "# Codes that give the outcome away, or are stamped before they are known. Only * is special."]
    lines += ["exclude:"] if exclude else ['# exclude: ["OUTCOME//*"]']
    lines += [f"  - {json.dumps(pattern)}    # {reason}" for pattern, reason in exclude.items()]
    lines += ["delay:    # guesses; set them to how your hospital works"] if delay else ['# delay: {"BILLING//*": 7d}']
    return lines + [
        f"  {json.dumps(pattern)}: {duration}    # {reason}" for pattern, (duration, reason) in delay.items()
    ]


def _refining(texts: Texts) -> list[str]:
    codes = [f"  - {json.dumps(code)}" for code in texts.to_refine]
    return (
        ["refine:    # their text says what happened, such as which drug, and joins the code", *codes] if codes else []
    )


def _recommended(plan: Plan, texts: Texts) -> list[str]:
    rare = max(
        share_without_a_column(cohort, plan.described[task].texts, MOST_CHANNELS)
        for task, cohort in plan.cohorts.items()
    )
    reasons = [f"{rare:.0%} of a subject's codes are too rare for statistics"] * (rare >= FEW)
    reasons += [f"{texts.unread:.0%} of the subjects have words in text_value"] * (texts.unread >= FEW)
    if not reasons:
        return [
            "  recommended: {kind: live, integration: [direct]}    # it leaves no words unread for a language model"
        ]
    lines = [f"  # A language model is added, since {' and '.join(reasons)}."]
    lines.append("  recommended: {kind: live, integration: [direct], with: [words]}")
    words = f"  words: {{kind: pooled, model: {SMALL_ENCODER}"
    if (
        any(len(cohort.label) > 2 * len(np.unique(cohort.subject_id)) for cohort in plan.cohorts.values())
        and texts.unread < FEW
    ):
        return [*lines, f"{words}}}    # `free_text: true` reads rarer codes too, but cannot be served event by event"]
    return [*lines, f"{words}, free_text: true}}    # without `free_text`, it can be served event by event"]


def _design(cohorts: list[Cohort], cores: int | None, recommended: list[str]) -> list[str]:
    """`cores` is None on GPUs, which can take the paper's grid."""
    lengths = np.concatenate([cohort.length[cohort.rows(TRAIN)] for cohort in cohorts])
    labels = sum(len(cohort.label) for cohort in cohorts)
    tails = [n for n in _TAILS if np.mean(lengths > n) >= 0.25] or [max(int(np.median(lengths)) // 2, 1)]
    sizes = [
        s
        for smaller, s in zip((0, *_SIZES), _SIZES, strict=False)
        if not smaller or np.mean(lengths > tails[-1] + smaller) >= FEW
    ]
    has_two_ends = np.mean(lengths > tails[-1] + sizes[-1]) >= FEW
    paper = f"kind: text, model: {PAPERS_MODEL}", "the paper's method"
    integrations, sources, oracle = (
        ["film", "token"],
        ["recent", "distant"] if has_two_ends else ["recent"],
        "{S: [256]}",
    )
    if cores:
        tails = [n for n in tails[:3:2] if n == tails[0] or n * len(lengths) < _TRAINED_EVENTS_PER_CORE * cores / 8]
        integrations, sources, oracle = ["film"], ["recent"], f"{{S: [256], N: [{tails[0]}]}}"
        affordable = [s for s in (32, 64, 128, 256) if s * labels * len(tails) < _TEXT_EVENTS_PER_CORE * cores]
        sizes = affordable[-1:] or [256]
        paper = f"kind: text, model: {SMALL_MODEL}", "the paper's method, with a model that suits CPUs"
        if not affordable:
            paper = (
                f"kind: pooled, model: {SMALL_MODEL}",
                "`kind: text` is the paper's method, but would need GPUs here",
            )
    is_oracle_too_slow = cores and np.minimum(lengths, tails[0] + 256).sum() > _TRAINED_EVENTS_PER_CORE * cores
    return [
        "",
        "summarizers:",
        *recommended,
        f"  paper: {{{paper[0]}}}    # {paper[1]}",
        "grid:",
        f"  N: {tails}    # recent events that the model reads",
        f"  S: {sizes}    # events that are summarised",
        f"  integration: [{', '.join(integrations)}]    # film, token or direct",
        f"  source: [{', '.join(sources)}]    # recent or distant",
        "  seed: [0, 1, 2]",
        f"{'# ' if is_oracle_too_slow else ''}oracle: {oracle}    # reads N + S events; these trials are slow",
        "# controls: {shuffled: true, trees: true}",
    ]
