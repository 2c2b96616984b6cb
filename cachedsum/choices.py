"""The values of a sweep's axes. They stand apart from `config`, so that workers' code does not need pydantic."""

from typing import Literal

Integration = Literal["film", "token"]
Source = Literal["recent", "distant"]
Precision = Literal["float32", "bfloat16", "float16"]
