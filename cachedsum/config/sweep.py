"""The sweep file's schema. N is the number of recent events that a model reads, S the number summarised."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    model_validator,
)

from cachedsum.base.choices import ALL, MIN_SUBJECTS, Integration, KindName, Precision, Source
from cachedsum.base.durations import duration_microseconds

MAX_TRIALS = 20_000
MAX_SEARCH_TRIALS = 2_000
MAX_N = 8_192
MAX_S = 65_536
MAX_PATTERNS = 1_000

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[T]) -> list[T]:
    return list(dict.fromkeys(values))


def _one_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, list):
        raise ValueError("should be one number. To try several, list them under `grid`")
    return value


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _summary_length(value: Any) -> int:
    if _lowered(value) in ("all", ALL):
        return ALL
    if isinstance(value, bool) or not str(value).removesuffix(".0").isdecimal() or not 1 <= float(value) <= MAX_S:
        raise ValueError(f"should be a whole number from 1 to {MAX_S:,}, or `all`")
    return int(float(value))


def _duration(text: str) -> str:
    duration_microseconds(text)
    return text


Axis = Annotated[list[T], BeforeValidator(_listed), AfterValidator(_distinct), Field(min_length=1)]
AnyCase = Annotated[T, BeforeValidator(_lowered)]
Count = Annotated[int, BeforeValidator(_one_number), Field(ge=1)]
TailLength = Annotated[Count, Field(le=MAX_N)]
SummaryLength = Annotated[int, BeforeValidator(_summary_length)]
Seed = Annotated[int, BeforeValidator(_one_number), Field(ge=0, lt=2**32)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
Patterns = Annotated[list[Text], BeforeValidator(_listed), Field(max_length=MAX_PATTERNS)]
Delays = Annotated[dict[Text, Annotated[str, AfterValidator(_duration)]], Field(max_length=MAX_PATTERNS)]
Epochs = Annotated[Count, Field(le=10_000)]
LearningRate = Annotated[float, BeforeValidator(_one_number), Field(gt=0)]
Width = Annotated[Count, Field(le=4096)]
Layers = Annotated[Count, Field(le=48)]
Dropout = Annotated[float, BeforeValidator(_one_number), Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, serialize_by_alias=True
    )


class Synthetic(Section):
    """A generated cohort in place of `data` and `tasks`."""

    subjects: Annotated[int, Field(ge=100, le=1_000_000)]


class Task(Section):
    labels: Text
    """A label table or a folder of them, an ACES task file, or `builtin:NAME`."""
    kind: AnyCase[KindName] | None = None
    """By default it follows from the labels' column."""
    column: Text | None = None
    predicates: Text | None = None
    """For an ACES task: a file that defines its predicates for this data."""
    exclude: Patterns = []
    delay: Delays = {}
    """Both add to the sweep's."""


class SummarizerSettings(Section):
    kind: AnyCase[Literal["text", "pooled", "stats", "learned", "custom"]]
    model: Text | None = None
    """For `text` and `pooled`: a Hugging Face model's name, or a local folder."""
    revision: Text | None = None
    """A branch, tag or commit of the model. By default the newest when the run began."""
    values: bool = False
    """Whether phrases carry the level of their value, and categorical texts."""
    class_path: Annotated[Text, Field(pattern=r"^\w+(\.\w+)*[.:]\w+$")] | None = Field(None, alias="class")
    folder: Text | None = None
    """Where the class's module is looked for first. By default the sweep file's folder."""
    options: dict[str, JsonValue] = {}
    """The class's keyword arguments."""
    S: Axis[SummaryLength] | None = None
    integration: Axis[AnyCase[Integration]] | None = None
    source: Axis[AnyCase[Source]] | None = None
    """These three replace the grid's, for this summarizer."""

    @property
    def has_language_model(self) -> bool:
        return self.kind in ("text", "pooled")

    @model_validator(mode="before")
    @classmethod
    def _a_class_is_custom(cls, content: Any) -> Any:
        return {"kind": "custom", **content} if isinstance(content, Mapping) and content.get("class") else content

    @model_validator(mode="after")
    def _has_its_own_keys(self) -> Self:
        of_model: dict[str, Any] = {"model": self.model, "revision": self.revision, "values": self.values}
        of_class: dict[str, Any] = {"class": self.class_path, "options": self.options, "folder": self.folder}
        for keys, applies in [(of_model, self.has_language_model), (of_class, self.kind == "custom")]:
            if applies and not keys[needed := next(iter(keys))]:
                raise ValueError(f"`{needed}` is missing. Add it")
            if not applies and (extra := [key for key, value in keys.items() if value]):
                raise ValueError(f"`{extra[0]}` does not apply to `kind: {self.kind}`. Remove it")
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
    """Each replaces the one value in `training` or `model`."""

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
    integration: Axis[AnyCase[Integration]] = ["film"]
    source: Axis[AnyCase[Source]] = ["recent"]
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


class Search(SettingAxes):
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
    """Oracles are the dearest trials, so they can be kept to some values of `grid.N`."""
    max_events: TailLength = 2_048
    """What it reads at most with `S: all`."""


class Controls(Section):
    shuffled: bool = False
    no_tail: bool = False
    stale: Axis[Annotated[Count, Field(le=MAX_S)]] | None = None
    """How many events before the tail's start the summary ends."""
    logistic: bool = False
    trees: bool = False

    def of_cached(self, source: Source = "recent") -> list[dict[str, Any]]:
        """The controls that repeat a cached cell with one change. A summary of the record's start cannot go stale."""
        arms: list[dict[str, Any]] = [{"arm": arm} for arm in ("shuffled", "no_tail") if getattr(self, arm)]
        return arms + [{"arm": "stale", "lag": lag} for lag in self.stale or () if source == "recent"]

    def of_history(self) -> list[dict[str, Any]]:
        return [{"arm": arm} for arm in ("logistic", "trees") if getattr(self, arm)]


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
    cuda_graphs: bool = False
    """Replay each training step as one CUDA graph. Off, because it has never run on a GPU."""
    encoder_batch_tokens: Count | None = None
    stall_minutes: Annotated[float, Field(gt=0)] = 30
    """The run stops when nothing has advanced for this long."""


class Sweep(Section):
    """A validated sweep. After `load_sweep`, every path in it is absolute or a URI."""

    name: Name
    data: Text | None = None
    tasks: dict[Name, Task] = {}
    synthetic: Synthetic | None = None
    splits: Text | None = None
    descriptions: Annotated[list[Text], BeforeValidator(_listed)] = []
    exclude: Patterns = []
    delay: Delays = {}
    delay_billing: bool = True
    """Whether MIMIC's billing codes are delayed without being asked for. The paper reads them as they are stamped."""
    accept_leakage: dict[Name, Patterns] = {}
    """Per task, the findings of the audit that are no leak, by the names that it gives them."""
    min_subjects: Count = MIN_SUBJECTS
    """Models know only the codes and texts that this many train subjects have."""
    cache: Text | None = None
    summarizers: dict[Name, SummarizerSettings]
    """Empty for a sweep of baselines and oracles alone."""
    grid: Grid
    search: Search | None = None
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
    def oracle_cells(self) -> list[dict[str, Any]]:
        if (oracle := self.oracle) is None:
            return []
        return [
            {"arm": "oracle", "N": n, "S": s} | ({"max_events": oracle.max_events} if s == ALL else {})
            for n in self.tails
            if n in (oracle.N or self.tails)
            for s in oracle.S
        ]

    def design_axes(self, summarizer: str) -> dict[str, list[Any]]:
        own = self.summarizers[summarizer]
        return {axis: getattr(own, axis) or getattr(self.grid, axis) for axis in ("S", "source", "integration")}

    def cached_cells(self) -> list[dict[str, Any]]:
        cells = {}
        for summarizer in self.summarizers:
            for n, s, source, integration in itertools.product(self.tails, *self.design_axes(summarizer).values()):
                cell = cached_cell(summarizer, n, s, source, integration)
                cells[tuple(cell.values())] = cell
        return list(cells.values())

    def setting_axes(self) -> dict[str, Any]:
        """Each varied setting's list of values or, in a search, its `Range`."""
        if self.search is None:
            return self.grid.varied()
        fixed = self.training.model_fields_set | self.model.model_fields_set
        usual = {name: values for name, values in _USUAL_SEARCH.items() if name not in fixed}
        return self.grid.varied() | self.search.varied() or usual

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
        for width, heads in itertools.product(*(axes.get(own, [self.settings()[own]]) for own in ("width", "heads"))):
            _check_heads(width, heads)
        return self

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        tails, oracle = len(self.tails), self.oracle
        cached = tails * sum(math.prod(map(len, self.design_axes(name).values())) for name in self.summarizers)
        oracles = len(set(oracle.N or self.tails) & set(self.tails)) * len(oracle.S) if oracle else 0
        if self.search:
            trials = max(2 * self.search.trials + len(self.grid.seed) * (4 + oracles), cached)
        else:
            cells = tails + cached * (1 + len(self.controls.of_cached())) + oracles
            settings = math.prod(map(len, self.setting_axes().values()))
            trials = len(self.grid.seed) * (cells * settings + len(self.controls.of_history()))
        if (trials := trials * max(len(self.tasks), 1)) > MAX_TRIALS:
            raise ValueError(f"the grid has {trials:,} trials and the limit is {MAX_TRIALS:,}. Split the sweep")
        return self

    @model_validator(mode="after")
    def _stale_has_an_effect(self) -> Self:
        if self.controls.stale and {cell["source"] for cell in self.cached_cells()} == {"distant"}:
            raise ValueError(
                "`controls.stale` would change nothing, since a `distant` summary is of the record's start. "
                "Add `recent` to grid.source, or remove the control"
            )
        return self


def cached_cell(summarizer: str, n: int, s: int, source: Source, integration: Integration) -> dict[str, Any]:
    source = "recent" if s == ALL else source  # the whole history is one window, from either end
    return {"arm": "cached", "summarizer": summarizer, "N": n, "S": s, "integration": integration, "source": source}
