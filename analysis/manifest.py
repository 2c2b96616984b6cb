"""What a run's `run.json` holds, and filling in what that of an earlier release lacks.

cachedsum writes these types and this package reads them, so both are checked against one definition.
"""

from typing import Any, Literal, NotRequired, TypedDict


class Label(TypedDict):
    kind: Literal["binary", "multiclass", "regression"]
    classes: NotRequired[list[str]]
    centre: NotRequired[float]
    spread: NotRequired[float]


class Split(TypedDict):
    subjects: int
    labels: int
    distribution: str
    labels_vary: bool
    history_quartiles: list[float]
    described: float
    known: NotRequired[float]
    """The shares of events whose code has a description, and whose code the models know."""
    sampled_labels: NotRequired[int]
    """How many of `train`'s labels the models learn from, if not all."""
    positives: NotRequired[int]
    positive_subjects: NotRequired[int]
    class_subjects: NotRequired[dict[str, int]]


class Leak(TypedDict):
    """A finding of the leakage audit."""

    text: str
    is_certain: bool
    is_accepted: bool


class Audit(TypedDict):
    findings: list[Leak]
    checked: str
    cut_inside_tie: dict[str, float]


class Task(TypedDict):
    fingerprint: str
    label: Label
    splits: dict[str, Split]
    codes: int
    events: int
    description_coverage: dict[str, float]
    undescribed_codes: list[str]
    exclude: list[str]
    delay: dict[str, str]
    audit: Audit
    subjects_key: NotRequired[str]
    """A hash of who has labels, by which `evaluate` knows the data that a model learned from."""
    folds: NotRequired[list["Task"]]
    """Under cross-validation, each fold's record. The other keys are then the first fold's."""


class Summarizer(TypedDict, total=False):
    kind: str
    values: bool
    free_text: bool
    parts: dict[str, dict[str, Any]]
    """The settings of those that it is `with`. Their language model is given as its own."""
    key: str
    windows: int
    about: str
    """Without a language model, its name. With one, all that follows."""
    model: str
    revision: str
    pooling: str
    """Unless it is the plain mean."""
    requested_revision: str | None
    precision: Literal["float32", "bfloat16", "float16"]
    distinct_texts: int
    bytes: int
    encoded: int
    tokens: int
    actor_seconds: float


class Search(TypedDict):
    task: str
    arm: str
    space: dict[str, list[str | float] | dict[str, float]]


class Manifest(TypedDict):
    format_version: int
    method_version: int
    sweep: dict[str, Any]
    """The keys of the sweep file, with every default filled in."""
    dataset: dict[str, str]
    synthetic: bool
    splits: str
    tasks: dict[str, Task]
    precision: Literal["float32", "bfloat16", "float16"]
    searches: list[Search]
    summarizers: dict[str, Summarizer]
    seconds: dict[str, float]
    hardware: str | None
    versions: dict[str, str]


_FEWEST_SUBJECTS_TO_NAME = 5


def upgrade(manifest: Manifest) -> None:
    for task in manifest["tasks"].values():
        if "checked" not in task["audit"]:
            _upgrade_first_release(task)


def _upgrade_first_release(task: Task) -> None:
    audit = task["audit"]
    audit["checked"] = (
        "Only codes that name a death, fresh billing codes, and single codes at either end of a history. "
        "Run the sweep again for the full audit, which trains nothing that is done."
    )
    audit["findings"] = [Leak(text=leak["text"], is_certain=False, is_accepted=False) for leak in audit["findings"]]
    for split in task["splits"].values():
        rare = [name for name, count in split.get("class_subjects", {}).items() if count < _FEWEST_SUBJECTS_TO_NAME]
        for name in sorted(rare, key=len, reverse=True):
            split["distribution"] = f"{split['distribution']}, ".replace(f"% {name}, ", "% in a small class, ")[:-2]
