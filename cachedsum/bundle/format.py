"""A bundle's files, and reading them. docs/deploy.md describes the format."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from cachedsum.base.choices import IntegrationName, KindWithLanguageModel, Precision, Source, SummarizerKind
from cachedsum.base.durations import HOUR
from cachedsum.base.errors import DamagedFileError, InputError
from cachedsum.base.storage import Location
from cachedsum.bundle.predictor import Predictor
from cachedsum.bundle.runtime import FORMAT_VERSION, LIVE_FILE
from cachedsum.config.sweep import Architecture, SummarizerSettings
from cachedsum.data.code_rules import CodeRules
from cachedsum.data.windows import Window
from cachedsum.encoder.language_model import LanguageModel
from cachedsum.encoder.pooling import MEAN
from cachedsum.summaries import named_classes
from cachedsum.summaries.joined import any_summarizer
from cachedsum.summaries.kinds.custom import split_class_path
from cachedsum.summaries.summarizer import State, Summarizer

_NEEDED_FILES = ("bundle.json", "vocabulary.json", "model.onnx")


class Code(BaseModel):
    """An entry of `vocabulary.json`."""

    code: str
    token: int
    description: str
    centre: float | None
    spread: float


class BundledTrial(BaseModel):
    """Its other axes and settings are kept for the reader."""

    model_config = ConfigDict(extra="allow")
    trial_id: str
    S: int | None
    source: Source | None
    integration: IntegrationName | None = None


class BundledSummarizer(BaseModel):
    kind: SummarizerKind
    values: bool
    free_text: bool = False
    parts: dict[str, dict[str, JsonValue]] = {}
    key: str | None = None
    model: str | None = None
    revision: str = ""
    precision: Precision = "float32"
    pooling: str = MEAN
    class_path: str | None = Field(default=None, alias="class")
    options: dict[str, JsonValue] = {}

    @property
    def classes(self) -> list[str]:
        """The user's, which it would run."""
        return [str(path) for path in (self.class_path, *(part["class"] for part in self.parts.values())) if path]

    def restore(self, folder: str | None = None) -> Summarizer:
        """As it was trained. No code of a user's class runs here; `folder` is where to look for it first."""

        def settings(stored: dict[str, Any]) -> SummarizerSettings:
            model = self.model if stored["kind"] in get_args(KindWithLanguageModel) else None
            return SummarizerSettings.model_validate(stored | {"model": model, "folder": stored["class"] and folder})

        own = self.model_dump(include={"kind", "values", "free_text", "class_path", "options"}, by_alias=True)
        model = LanguageModel(self.model, self.revision, self.precision, self.pooling) if self.model else None
        parts = {name: settings(part) for name, part in self.parts.items()}
        summarizer = any_summarizer(self.kind, settings(own), model, parts)
        if self.classes and summarizer.key != self.key:
            raise InputError(
                f"The code of {self.classes[0]} is not what the model was trained with. Restore that version."
            )
        if summarizer.key != (self.key or summarizer.key):
            raise InputError(
                f"The model was trained with another version of the `{self.kind}` summarizer, whose summaries "
                "differ. Use the release of cachedsum that trained it, or train the model again."
            )
        return summarizer


class TrainingCode(BaseModel):
    code: str
    subjects: int
    quartiles: list[float] | None


class TrainingData(BaseModel):
    """What `evaluate` holds other data against."""

    name: str
    subjects: int
    labels: str
    subjects_key: str | None
    codes: list[TrainingCode]
    splits_file: str | None = None
    held_out_key: str | None = None
    """If the run drew splits of its own: their table in the run folder, and a hash of its held-out subjects."""


class Recalibration(BaseModel):
    """The outputs are `slope` times the network's, plus `intercept`."""

    slope: float
    intercept: list[float]
    split_by: str | None
    """The column whose hash chose the half of the subjects that was fitted on. By default it is their id."""


class About(BaseModel):
    """`bundle.json`"""

    format_version: int
    task: str
    label: dict[str, Any]
    """A `LabelKind`, as JSON."""
    label_column: str | None
    has_own_splits: bool
    trial: BundledTrial
    reason: str = ""
    known_share: float | None = None
    events: int
    """How many of the last events the network reads."""
    reads_tail: bool = True
    """False for a control, whose network passes over those events."""
    summary_holds_tail: bool = False
    summarizer: BundledSummarizer | None
    summary_width: int
    """Without a scheduled summary's age."""
    is_live: bool = False
    refresh_hours: float = 0
    oldest_summary_hours: float = 0
    refine: list[str] = []
    exclude: list[str]
    delay_seconds: dict[str, float]
    min_subjects: int
    held_out: dict[str, float]
    versions: dict[str, str]
    threshold: float = 0.5
    """From which risk a binary label is predicted."""
    training: TrainingData | None = None
    recalibration: Recalibration | None = None


@dataclass(frozen=True)
class Bundle:
    folder: Location
    about: About
    vocabulary: dict[str, Code]
    summarizer: Summarizer | None
    state: State
    weights: bytes | None = None
    """Those of a bundle that is not written yet."""

    @classmethod
    def read(cls, folder: Location, named_class: str | None = None) -> Self:
        """`named_class` is a summarizer class that the user allows it to run."""
        if missing := [name for name in _NEEDED_FILES if not (folder / name).is_file()]:
            raise InputError(
                f"{folder} is not a whole bundle: it has no {missing[0]}. Give the DEST of `cachedsum export`."
            )
        try:
            content = (folder / "bundle.json").read_json()
            if (version := content["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{folder} has format {version}; this release reads {FORMAT_VERSION}. Upgrade cachedsum."
                )
            about = About.model_validate(content)
            if about.is_live:
                (folder / LIVE_FILE).read_arrays()  # for its checksums
            codes = TypeAdapter(list[Code]).validate_json((folder / "vocabulary.json").read_bytes())
            if about.summarizer:
                _refuse_unnamed_class(about.summarizer, named_class)
            summarizer = about.summarizer.restore() if about.summarizer else None
            state = summarizer.load(folder / "summarizer.npz") if summarizer else {}
        except (DamagedFileError, ValueError, KeyError, TypeError):
            raise InputError(f"A file of the bundle {folder} is missing or damaged. Copy or export it again.") from None
        return cls(folder, about, {entry.code: entry for entry in codes}, summarizer, state)

    @property
    def rules(self) -> CodeRules:
        delays = tuple((pattern, f"{seconds:f}s") for pattern, seconds in self.about.delay_seconds.items())
        return CodeRules(tuple(self.about.exclude), delay_if_found=delays, refine=tuple(self.about.refine))

    @property
    def window(self) -> Window:
        tail = 0 if self.about.is_live or self.about.summary_holds_tail or self.refresh else self.about.events
        return Window(tail, self.about.trial.S or 0, self.about.trial.source or "recent")

    @property
    def reads_text(self) -> bool:
        return bool(self.summarizer and self.summarizer.reads_text)

    @property
    def encodes(self) -> bool:
        """Whether applying it runs a language model."""
        return bool(self.summarizer and self.summarizer.language_model and not self.summarizer.can_follow)

    @property
    def refresh(self) -> int:
        """In microseconds."""
        return round(self.about.refresh_hours * HOUR)

    def read_weights(self) -> bytes:
        return self.weights or (self.folder / "weights.safetensors").read_bytes()

    @property
    def architecture(self) -> Architecture:
        settings = self.about.trial.model_dump(include=set(Architecture.model_fields))
        return Architecture.model_validate(settings)

    @cached_property
    def predictor(self) -> Predictor:
        """cachedsum's own class, never the bundle's `predictor.py`. It reads local files only."""
        with tempfile.TemporaryDirectory() as copy:
            for name in (*_NEEDED_FILES, LIVE_FILE) if self.about.is_live else _NEEDED_FILES:
                (Location(copy) / name).write_bytes((self.folder / name).read_bytes())
            return Predictor(copy)


def _refuse_unnamed_class(summarizer: BundledSummarizer, named: str | None) -> None:
    unnamed = [path for path in summarizer.classes if split_class_path(named or "") != split_class_path(path)]
    if unnamed and not named_classes.was_named(summarizer.key or ""):
        raise InputError(
            f"This model's summaries are made by the class {unnamed[0]}, and cachedsum runs only code that you have "
            f"named. If you trust it, pass --class {unnamed[0]}."
        )
