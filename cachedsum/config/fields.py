"""The types of the sweep file's values, with their limits and the spellings that they accept."""

from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from cachedsum.base.choices import ALL
from cachedsum.base.durations import HOUR, duration_microseconds

MAX_N = 8_192
MAX_S = 65_536
MAX_PATTERNS = 1_000
MAX_COLUMNS = 50

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _distinct[T](values: list[T]) -> list[T]:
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


def _refresh(value: Any) -> str:
    text = str(value).strip().lower()
    try:
        return text if text != "0" and duration_microseconds(text) else "0"
    except ValueError:
        raise ValueError("should be 0, or a duration such as 30min, 24h or 7d") from None


def refresh_hours(period: str) -> float:
    return 0.0 if period == "0" else duration_microseconds(period) / HOUR


Axis = Annotated[list[T], BeforeValidator(_listed), AfterValidator(_distinct), Field(min_length=1)]
AnyCase = Annotated[T, BeforeValidator(_lowered)]
Count = Annotated[int, BeforeValidator(_one_number), Field(ge=1)]
TailLength = Annotated[Count, Field(le=MAX_N)]
SummaryLength = Annotated[int, BeforeValidator(_summary_length)]
Refresh = Annotated[str, BeforeValidator(_refresh)]
Seed = Annotated[int, BeforeValidator(_one_number), Field(ge=0, lt=2**32)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f]+$")]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Patterns = Annotated[Texts, Field(max_length=MAX_PATTERNS)]
Columns = Annotated[Texts, AfterValidator(_distinct), Field(max_length=MAX_COLUMNS)]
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
