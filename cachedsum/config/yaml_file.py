"""Reading a user's YAML file, and explaining what is wrong with it."""

import difflib
import typing
from collections.abc import Iterable
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from cachedsum.base.errors import InputError

MAX_FILE_BYTES = 256_000
MAX_VALUES = 100_000


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last, and keeps names such as `no` as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_StrictLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        content = yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        has_odd_space = "\u00a0".encode() in (text if isinstance(text, bytes) else text.encode())
        hint = " Replace its no-break spaces, which come from pasting, with plain ones." if has_odd_space else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise InputError(f"{origin} cannot be read as YAML. Save it as plain UTF-8 text.") from None
    values = [content]
    for value in values:  # aliases let a small file expand without bound
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_VALUES:
            raise InputError(f"{origin} expands to more than {MAX_VALUES:,} values, which is the limit.")
    return content


def describe_error(error: ValidationError, model: type[BaseModel]) -> str:
    # A misspelt key also makes the right one "missing", so it is the one to report.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    keys = [part for part in problem["loc"] if isinstance(part, str) and "[" not in part]
    place = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        known = {key.lower(): key for key in _known_keys(model, keys[:-1])}
        nearest = difflib.get_close_matches(keys[-1].lower(), known, n=1)
        advice = f"Did you mean `{known[nearest[0]]}`?" if nearest else f"Known keys: {', '.join(known.values())}."
        return f"unknown key `{place}`. {advice}"
    if problem["type"] == "missing":
        return f"`{place}` is missing. Add it."
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] in ("model_type", "dict_type"):
        message = "should be a mapping, as in {key: value}"
    received = "" if isinstance(problem["input"], dict) else f" (it is {problem['input']!r:.60})"
    return f"`{place}`: {message}{received}." if place else f"{message}."


def _known_keys(annotation: Any, keys: list[str]) -> Iterable[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
        return _known_keys(fields[keys[0]].annotation, keys[1:]) if keys else fields
    if typing.get_origin(annotation) is dict:
        return _known_keys(typing.get_args(annotation)[1], keys[1:])
    return _known_keys(typing.get_args(annotation)[0], keys)
