"""The sweep file's schema. N is the number of recent events that a model reads, S the number summarised."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from cachedsum.choices import Integration, Precision, Source

MAX_TRIALS = 20_000
MAX_N = 8_192
MAX_S = 65_536

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[T]) -> list[T]:
    return list(dict.fromkeys(values))


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Axis = Annotated[list[T], BeforeValidator(_listed), AfterValidator(_distinct), Field(min_length=1)]
AnyCase = Annotated[T, BeforeValidator(_lowered)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
TailLength = Annotated[Count, Field(le=MAX_N)]
SummaryLength = Annotated[Count, Field(le=MAX_S)]
Seed = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, lt=2**32)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Synthetic(Section):
    """A generated cohort in place of `data` and `tasks`."""

    subjects: Annotated[int, Field(ge=100, le=1_000_000)]


class SummarizerSettings(Section):
    kind: AnyCase[Literal["text", "pooled"]]
    """`text` encodes each window as one passage; `pooled` averages the encodings of its events' descriptions."""
    model: Text
    """A Hugging Face model's name, or a local folder."""
    revision: Text | None = None
    """A branch, tag or commit of the model. By default the newest when the run began."""


class Grid(Section):
    N: Axis[TailLength]
    S: Axis[SummaryLength] = [256]
    integration: Axis[AnyCase[Integration]] = ["film"]
    source: Axis[AnyCase[Source]] = ["recent"]
    seed: Axis[Seed] = [0, 1, 2]


class Oracle(Section):
    S: Axis[SummaryLength]
    """The oracle reads the last N + S events."""
    N: Axis[TailLength] | None = None
    """Oracles are the dearest trials, so they can be kept to some values of `grid.N`."""


class Training(Section):
    max_epochs: Annotated[Count, Field(le=10_000)] = 10
    patience: Count = 3
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    batch_size: Count = 64


class Architecture(Section):
    width: Annotated[Count, Field(le=4096)] = 128
    layers: Annotated[Count, Field(le=48)] = 2
    heads: Count = 2
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) should be even and a multiple of heads ({self.heads})")
        return self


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
    tasks: dict[Name, Text] = {}
    synthetic: Synthetic | None = None
    splits: Text | None = None
    descriptions: Annotated[list[Text], BeforeValidator(_listed)] = []
    cache: Text | None = None
    summarizers: dict[Name, SummarizerSettings]
    """Empty for a sweep of baselines and oracles alone."""
    grid: Grid
    oracle: Oracle | None = None
    training: Training = Training()
    model: Architecture = Architecture()
    resources: Resources = Resources()

    @property
    def oracle_cells(self) -> list[tuple[int, int]]:
        if self.oracle is None:
            return []
        return [(n, s) for n in self.grid.N if n in (self.oracle.N or self.grid.N) for s in self.oracle.S]

    @model_validator(mode="after")
    def _is_complete_and_bounded(self) -> Self:
        if not (self.data and self.tasks) and (self.data or self.tasks or not self.synthetic):
            raise ValueError(
                "a sweep needs `data` and `tasks`. Add them to the file, "
                "or pass --set data=MEDS_FOLDER --set 'tasks={NAME: LABELS_FOLDER}'"
            )
        grid, oracle = self.grid, self.oracle
        if oracle and oracle.N and not set(oracle.N) & set(grid.N):
            raise ValueError(f"oracle.N ({oracle.N}) has no value of grid.N. Change it, or pass --set oracle=null")
        if oracle and max(oracle.N or grid.N) + max(oracle.S) > MAX_N:
            raise ValueError(f"the oracle would read more than {MAX_N:,} events. Lower oracle.S")
        cached = len(self.summarizers) * len(grid.S) * len(grid.integration) * len(grid.source)
        oracles = len(set(oracle.N or grid.N) & set(grid.N)) * len(oracle.S) if oracle else 0
        trials = max(len(self.tasks), 1) * len(grid.seed) * (len(grid.N) * (1 + cached) + oracles)
        if trials > MAX_TRIALS:
            raise ValueError(f"the grid has {trials:,} trials and the limit is {MAX_TRIALS:,}. Split the sweep")
        return self
