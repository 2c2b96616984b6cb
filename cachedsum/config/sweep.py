"""The sweep file's keys. N is the number of recent events that a model reads, S the number summarised."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Discriminator, Field, JsonValue, Tag, model_validator

from cachedsum.base.choices import (
    ALL,
    MIN_SUBJECTS,
    IntegrationName,
    KindWithLanguageModel,
    LabelKindName,
    Precision,
    Source,
    SummarizerKind,
)
from cachedsum.base.durations import HOUR
from cachedsum.config.fields import (
    MAX_N,
    MAX_S,
    AnyCase,
    Axis,
    Columns,
    Count,
    Delays,
    Dropout,
    Epochs,
    Layers,
    LearningRate,
    Name,
    Patterns,
    Refresh,
    Section,
    Seed,
    SummaryLength,
    T,
    TailLength,
    Text,
    Texts,
    Width,
    refresh_hours,
)

MAX_TRIALS = 20_000
MAX_SEARCH_TRIALS = 2_000
MAX_FOLDS = 20
_LEARNED_KINDS = ("learned", "live")
OWN_PART = "its statistics"
"""What a joined summarizer has besides the parts that it names."""


class Synthetic(Section):
    """A generated cohort in place of `data` and `tasks`."""

    subjects: Annotated[int, Field(ge=100, le=1_000_000)]


class TaskSettings(Section):
    labels: Text
    """A label table or a folder of them, an ACES task file, or `builtin:NAME`."""
    kind: AnyCase[LabelKindName] | None = None
    """By default it follows from the labels' column."""
    column: Text | None = None
    predicates: Text | None = None
    """For an ACES task: a file that defines its predicates for this data."""
    exclude: Patterns = []
    delay: Delays = {}
    scores: Columns = []
    """These three add to the sweep's."""


class SummarizerSettings(Section):
    kind: AnyCase[SummarizerKind]
    model: Text | None = None
    """For `text` and `pooled`: a Hugging Face model's name, or a local folder."""
    revision: Text | None = None
    """A branch, tag or commit of the model. By default the newest when the run began."""
    values: bool = False
    """Whether phrases carry the level of their value, and categorical texts."""
    free_text: bool = False
    """Whether they carry any text, notes too. In a live summarizer's `with`, also whether rare codes are read."""
    parts: Columns = Field(default=[], alias="with")
    """For `learned` and `live`: other summarizers, whose vectors are further input."""
    class_path: Annotated[Text, Field(pattern=r"^\w+(\.\w+)*[.:]\w+$")] | None = Field(default=None, alias="class")
    folder: Text | None = None
    """Where the class's module is looked for first. By default the sweep file's folder."""
    options: dict[str, JsonValue] = {}
    """The class's keyword arguments."""
    S: Axis[SummaryLength] | None = None
    integration: Axis[AnyCase[IntegrationName]] | None = None
    source: Axis[AnyCase[Source]] | None = None
    refresh: Axis[Refresh] | None = None
    """These four replace the grid's, for this summarizer."""

    @property
    def has_language_model(self) -> bool:
        return self.kind in get_args(KindWithLanguageModel)

    @property
    def period(self) -> int:
        """Of a part, in microseconds."""
        return round(refresh_hours((self.refresh or ["0"])[0]) * HOUR)

    @model_validator(mode="before")
    @classmethod
    def _a_class_is_custom(cls, content: Any) -> Any:
        return {"kind": "custom", **content} if isinstance(content, Mapping) and content.get("class") else content

    @model_validator(mode="after")
    def _has_the_keys_of_its_kind(self) -> Self:
        of_model: dict[str, Any] = {"model": self.model, "revision": self.revision, "values": self.values}
        of_model["free_text"] = self.free_text
        of_class: dict[str, Any] = {"class": self.class_path, "options": self.options, "folder": self.folder}
        for keys, applies in [(of_model, self.has_language_model), (of_class, self.kind == "custom")]:
            if applies and not keys[needed := next(iter(keys))]:
                raise ValueError(f"`{needed}` is missing. Add it")
            if not applies and (extra := [key for key, value in keys.items() if value]):
                raise ValueError(f"`{extra[0]}` does not apply to `kind: {self.kind}`. Remove it")
        if self.parts and self.kind not in _LEARNED_KINDS:
            raise ValueError(f"`with` does not apply to `kind: {self.kind}`. Use `learned` or `live`")
        if self.kind == "live" and self.S not in (None, [ALL]):
            raise ValueError("a `live` summary is of the whole history. Remove `S`, or use `kind: learned`")
        return self


class Training(Section):
    max_epochs: Epochs = 10
    patience: Count = 3
    learning_rate: LearningRate = 1e-3
    batch_size: Count = 64


class Architecture(Section):
    width: Width = 128
    layers: Layers = 2
    heads: Count = 2
    dropout: Dropout = 0.0

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        _check_heads(self.width, self.heads)
        return self


def _check_heads(width: int, heads: int) -> None:
    if width % heads or width % 2:
        raise ValueError(f"width ({width}) should be even and a multiple of heads ({heads})")


SETTINGS = (*Training.model_fields, *Architecture.model_fields)


class SettingAxes(Section):
    """Each replaces the one value in `training` or `model`. Both subclasses add those that a search takes as ranges."""

    max_epochs: Axis[Epochs] | None = None
    patience: Axis[Count] | None = None
    batch_size: Axis[Count] | None = None
    width: Axis[Width] | None = None
    layers: Axis[Layers] | None = None
    heads: Axis[Count] | None = None

    def varied(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS if getattr(self, name)}


class Grid(SettingAxes):
    N: Axis[TailLength]
    S: Axis[SummaryLength] = [256]
    integration: Axis[AnyCase[IntegrationName]] = ["film"]
    source: Axis[AnyCase[Source]] = ["recent"]
    refresh: Axis[Refresh] = ["0"]
    """How often a summary is made. With 0 there is a new one for each prediction."""
    seed: Axis[Seed] = [0, 1, 2]
    learning_rate: Axis[LearningRate] | None = None
    dropout: Axis[Dropout] | None = None


class Range(Section):
    min: Annotated[float, Field(ge=0)]
    max: float

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) should be below max ({self.max:g})")
        return self


# Error messages leave out the parts of a place that are in brackets.
_RANGE_OR_LIST = Discriminator(lambda value: "[range]" if isinstance(value, Mapping | Range) else "[list]")
RangeOr = Annotated[Annotated[Range, Tag("[range]")] | Annotated[Axis[T], Tag("[list]")], _RANGE_OR_LIST]


class SearchSettings(SettingAxes):
    """Optuna chooses among the grid's values, and among these."""

    trials: Annotated[Count, Field(le=MAX_SEARCH_TRIALS)] = 40
    """For the cached model, and as many again for the baseline."""
    max_N: TailLength | None = None
    learning_rate: RangeOr[LearningRate] | None = None
    dropout: RangeOr[Dropout] | None = None

    @model_validator(mode="after")
    def _ranges_are_possible(self) -> Self:
        if isinstance(self.learning_rate, Range) and not self.learning_rate.min:
            raise ValueError("learning_rate.min should be above 0")
        if isinstance(self.dropout, Range) and self.dropout.max >= 1:
            raise ValueError("dropout.max should be below 1")
        return self


_USUAL_SEARCH = {
    "learning_rate": Range(min=1e-4, max=1e-2),
    "dropout": Range(min=0, max=0.4),
    "batch_size": [32, 64, 128],
    "width": [32, 64, 128],
    "layers": [1, 2, 3],
}


class Oracle(Section):
    S: Axis[SummaryLength]
    """The oracle reads the last N + S events."""
    N: Axis[TailLength] | None = None
    """Oracles are the most expensive trials, so they can be kept to some values of `grid.N`."""
    max_events: TailLength = 2_048
    """What it reads at most with `S: all`."""


_Variation = Annotated[T, "variation"]
"""A control that repeats each cached trial with one change. It is on or off, or takes lags."""
_HistoryModel = Annotated[T, "history model"]
"""A control that is a model of the whole history."""


class Controls(Section):
    """Each names a file in `runs/controls`."""

    shuffled: _Variation[bool] = False
    no_tail: _Variation[bool] = False
    stale: _Variation[Axis[Annotated[Count, Field(le=MAX_S)]] | None] = None
    """How many events before the tail's start the summary ends."""
    logistic: _HistoryModel[bool] = False
    trees: _HistoryModel[bool] = False

    def _chosen(self, sort: str) -> dict[str, Any]:
        return {name: value for name, value in self if value and sort in Controls.model_fields[name].metadata}

    def variations(self) -> list[tuple[str, int | None]]:
        """Each one's name and, if it takes numbers, its lag."""
        chosen = self._chosen("variation").items()
        return [(name, lag) for name, value in chosen for lag in (value if isinstance(value, list) else [None])]

    def history_models(self) -> list[str]:
        return list(self._chosen("history model"))


class Resources(Section):
    device: AnyCase[Literal["auto", "cpu", "cuda"]] = "auto"
    """`auto` takes GPUs if the cluster has them, or can start them."""
    precision: AnyCase[Literal["auto"] | Precision] = "auto"
    """Of the language model. Trials always train in float32."""
    cpus_per_trial: Count = 1
    gpu_per_trial: Annotated[float, Field(ge=0.01, le=1)] | None = None
    """By default each trial takes the share of a GPU that its memory need calls for."""
    gpu_memory_gb: Annotated[float, Field(gt=0)] = 16
    """The memory of the smallest GPU, from which that share is worked out."""
    cuda_graphs: bool = True
    """Replay each training step as one CUDA graph, where that gives what a plain step does."""
    encoder_batch_tokens: Count | None = None
    stall_minutes: Annotated[float, Field(gt=0)] = 30
    """The run stops when nothing has advanced for this long."""


class Sweep(Section):
    """A validated sweep. After `load_sweep`, every path in it is absolute or a URI."""

    name: Name
    data: Text | None = None
    tasks: dict[Name, TaskSettings] = {}
    synthetic: Synthetic | None = None
    splits: Text | None = None
    folds: Annotated[Count, Field(ge=2, le=MAX_FOLDS)] | None = None
    """Cross-validation in place of one held-out split."""
    attributes: Text | None = None
    """A table that no model reads. By default the data's metadata/attributes.parquet."""
    split_by: Text | None = None
    scores: Columns = []
    subgroups: Columns = []
    """Columns of `attributes`: what no split or fold may divide, scores to compare with, and groups to report on."""
    descriptions: Texts = []
    refine: Patterns = []
    """Codes whose short `text_value` becomes part of the code."""
    exclude: Patterns = []
    delay: Delays = {}
    delay_billing: bool = True
    """Whether MIMIC's billing codes are delayed without being asked for. The paper reads them as they are stamped."""
    accept_leakage: dict[Name, Patterns] = {}
    """Per task, the findings of the audit that are no leak, by the names that it gives them."""
    min_subjects: Count = MIN_SUBJECTS
    """Models know only the codes and texts that this many train subjects have."""
    sample_labels: bool = True
    """Whether to train on a sample where there are many labels per subject."""
    cache: Text | None = None
    summarizers: dict[Name, SummarizerSettings]
    """Empty for a sweep of baselines and oracles alone."""
    grid: Grid
    search: SearchSettings | None = None
    oracle: Oracle | None = None
    controls: Controls = Controls()
    training: Training = Training()
    model: Architecture = Architecture()
    resources: Resources = Resources()

    @property
    def tails(self) -> list[int]:
        """The values of N within a search's limit."""
        return [n for n in self.grid.N if n <= ((self.search and self.search.max_N) or MAX_N)]

    @property
    def tried_summarizers(self) -> list[str]:
        """One that is part of another has no trials of its own."""
        parts = {part for settings in self.summarizers.values() for part in settings.parts}
        return [name for name in self.summarizers if name not in parts]

    def parts_of(self, summarizer: str) -> dict[str, SummarizerSettings]:
        return {name: self.summarizers[name] for name in self.summarizers[summarizer].parts}

    def design_axes(self, summarizer: str) -> dict[str, list[Any]]:
        settings = self.summarizers[summarizer]
        axes = {axis: getattr(settings, axis) or getattr(self.grid, axis) for axis in ("S", "source", "integration")}
        if settings.kind == "live":
            axes["S"] = [ALL]
        periods = list(dict.fromkeys(map(refresh_hours, settings.refresh or self.grid.refresh)))
        return axes | {"refresh_hours": periods} if any(periods) else axes  # stored searches' ids lack it

    def setting_axes(self) -> dict[str, Any]:
        """Each varied setting's list of values or, in a search, its `Range`."""
        if self.search is None:
            return self.grid.varied()
        fixed = self.training.model_fields_set | self.model.model_fields_set
        usual = {name: values for name, values in _USUAL_SEARCH.items() if name not in fixed}
        return (self.grid.varied() | self.search.varied()) or usual

    def settings(self) -> dict[str, Any]:
        return self.training.model_dump() | self.model.model_dump()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.data and self.tasks) and (self.data or self.tasks or not self.synthetic):
            raise ValueError(
                "a sweep needs `data` and `tasks`. Add them to the file, "
                "or pass --set data=MEDS_FOLDER --set 'tasks={NAME: LABELS_FOLDER}'"
            )
        oracle, axes = self.oracle, self.setting_axes()
        if not self.tails:
            raise ValueError(f"search.max_N is below every value of grid.N ({self.grid.N}). Raise it")
        if oracle and oracle.N and not set(oracle.N) & set(self.tails):
            raise ValueError(f"oracle.N ({oracle.N}) has no value of grid.N. Change it, or pass --set oracle=null")
        if oracle and max(oracle.N or self.tails) + max(oracle.S) > MAX_N:
            raise ValueError(f"the oracle would read more than {MAX_N:,} events. Lower oracle.S")
        if self.search and self.controls != Controls():
            raise ValueError("`controls` need a grid. Run them on the search's winner, or pass --set controls=null")
        for width, heads in itertools.product(
            axes.get("width", [self.model.width]), axes.get("heads", [self.model.heads])
        ):
            _check_heads(width, heads)
        return self

    @model_validator(mode="after")
    def _parts_can_be_joined(self) -> Self:
        for name, settings in ((name, settings) for name, settings in self.summarizers.items() if settings.parts):
            if unknown := [part for part in settings.parts if part not in self.summarizers]:
                raise ValueError(f"summarizers.{name}.with names `{unknown[0]}`, which is no summarizer. Add it")
            for part_name, part in (parts := self.parts_of(name)).items():
                if part.kind in _LEARNED_KINDS or part_name == OWN_PART:
                    raise ValueError(f"summarizers.{name}.with: `{part_name}` cannot be a part. Use `pooled` or `text`")
                if part.integration or any(len(axis or ()) > 1 for axis in (part.S, part.source, part.refresh)):
                    raise ValueError(
                        f"summarizers.{part_name} is part of `{name}`. Give it no `integration`, and at most one value "
                        "each of `S`, `source` and `refresh`"
                    )
            if len({(part.model, part.revision) for part in parts.values() if part.model}) > 1:
                raise ValueError(f"the parts of summarizers.{name} have different language models. Give them one")
            if "refresh_hours" in self.design_axes(name):
                raise ValueError(
                    f"summarizers.{name} has `with`, and is made for each prediction. Set its `refresh` to 0, and give "
                    "the schedule to its parts"
                )
        return self

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        tails, oracle = len(self.tails), self.oracle
        cached = tails * sum(math.prod(map(len, self.design_axes(name).values())) for name in self.tried_summarizers)
        oracles = len(set(oracle.N or self.tails) & set(self.tails)) * len(oracle.S) if oracle else 0
        if self.search:
            trials = max(2 * self.search.trials + len(self.grid.seed) * (4 + oracles), cached)
        else:
            cells = tails + cached * (1 + len(self.controls.variations())) + oracles
            settings = math.prod(map(len, self.setting_axes().values()))
            trials = len(self.grid.seed) * (cells * settings + len(self.controls.history_models()))
        if (trials := trials * max(len(self.tasks), 1) * (self.folds or 1)) > MAX_TRIALS:
            raise ValueError(f"the grid has {trials:,} trials and the limit is {MAX_TRIALS:,}. Split the sweep")
        return self

    @model_validator(mode="after")
    def _stale_has_an_effect(self) -> Self:
        designs = [self.design_axes(name) for name in self.tried_summarizers]
        if not (self.controls.stale and designs):
            return self
        if not any("recent" in axes["source"] or ALL in axes["S"] for axes in designs):
            raise ValueError(
                "`controls.stale` would change nothing, since a `distant` summary is of the record's start. "
                "Add `recent` to grid.source, or remove the control"
            )
        if not any(0 in axes.get("refresh_hours", [0]) for axes in designs):
            raise ValueError(
                "`controls.stale` is for summaries without a schedule. Add 0 to grid.refresh, or remove it"
            )
        return self
