"""The values of a sweep's axes. They stand apart from `config`, so that workers' code does not need pydantic."""

from typing import Literal

ALL = -1
"""The S that stands for the whole history."""
MIN_SUBJECTS = 5
"""By default, a code or text of fewer train subjects than this is in no model, bundle or report."""
SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
"""The language model for descriptions, where the user has not chosen one."""
BUILTIN = "builtin:"
"""What the name of a packaged ACES task begins with."""

# Each of these names a file in `model/integrations` or `summaries/kinds`.
IntegrationName = Literal["film", "token", "direct"]
KindWithLanguageModel = Literal["text", "pooled"]
SummarizerKind = Literal[KindWithLanguageModel, "stats", "learned", "live", "custom"]

Source = Literal["recent", "distant"]
Precision = Literal["float32", "bfloat16", "float16"]
LabelKindName = Literal["binary", "multiclass", "regression"]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]
LeadingZeros = Literal["ignore", "keep"]
TimeUnit = Literal["seconds", "minutes", "hours", "days", "excel"]
