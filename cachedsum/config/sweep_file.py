"""Finding and reading a sweep file, applying `--set`, and explaining what is wrong with it."""

import difflib
import os
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs
import yaml
from pydantic import BaseModel, ValidationError

from cachedsum.base.choices import BUILTIN
from cachedsum.base.errors import InputError
from cachedsum.base.storage import Location
from cachedsum.config.sweep import Sweep

MAX_FILE_BYTES = 256_000
MAX_VALUES = 100_000
_PACKAGE = Path(__file__).parents[1]
# A wheel holds the sweeps inside the package, a checkout beside it.
PACKAGED_SWEEPS = _PACKAGE / "sweeps" if (_PACKAGE / "sweeps").is_dir() else _PACKAGE.parent / "sweeps"

SweepOrFile = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Sequence[str]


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


def load_sweep(source: SweepOrFile, overrides: Overrides = ()) -> Sweep:
    """Read a sweep: a file, the name of a packaged sweep, or a mapping.

    `overrides` is `{"grid.N": [8]}` or, as on the command line, `["grid.N=[8]"]`. Each replaces its key whole.
    """
    content: dict[str, Any]
    if isinstance(source, Mapping):
        origin, content = "sweep", dict(source)
    else:
        file, is_packaged = _find(os.fspath(source))
        origin = os.fspath(source)
        content = _parse_yaml(file.read_bytes(), origin)
        if not isinstance(content, dict):
            raise InputError(f"{origin} should hold keys such as `data`, `tasks` and `grid`.")
        if content.get("name") is None:
            content["name"] = file.name.rsplit(".", 1)[0]
        if not is_packaged:
            content = _with_absolute_paths(content, file.parent)
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides):
        content = _replaced(content, key.split("."), value)
    content = {key: value for key, value in content.items() if value is not None}
    try:
        return Sweep.model_validate(_with_absolute_paths(content, None))
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe(error)}") from None


def default_cache(run: Location | None = None) -> Location:
    """The user's cache folder; or, for a run on an object store, a folder beside it, which its workers can reach."""
    if run is None or run.is_local:
        return Location.parse(platformdirs.user_cache_dir("cachedsum"))
    return run.parent / "cachedsum-cache" if run.parent.path else run / ".cache"


def _find(name: str) -> tuple[Location, bool]:
    file = Location.parse(name)
    if file.is_file():
        if file.info().size > MAX_FILE_BYTES:
            raise InputError(f"{name} is too large for a sweep file: the limit is {MAX_FILE_BYTES:,} bytes.")
        return file, False
    packaged = {path.stem: path for path in PACKAGED_SWEEPS.glob("*.yaml")}
    if name not in packaged:
        raise InputError(f"{name} is neither a sweep file nor a packaged sweep ({', '.join(sorted(packaged))}).")
    return Location.parse(packaged[name]), True


def _parse_yaml(text: str | bytes, origin: str) -> Any:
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


def _parse_override(assignment: str) -> tuple[str, Any]:
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {assignment}: write KEY=VALUE, for example --set 'grid.N=[8, 32]'.")
    return key.strip(), _parse_yaml(value, f"--set {key}")


def _replaced(content: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    section = dict(content) if isinstance(content, Mapping) else {}
    return section | {keys[0]: _replaced(section.get(keys[0]), keys[1:], value)}


def _with_absolute_paths(content: dict[str, Any], base: Location | None) -> dict[str, Any]:
    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return [absolute(item) for item in value]
        if isinstance(value, Mapping):
            return {key: absolute(item) for key, item in value.items()}
        is_path = isinstance(value, str | os.PathLike) or type(value) is int
        return str(Location.parse(str(value), base)) if is_path and value != "" else value

    def of_task(task: Any) -> Any:
        task = dict(task) if isinstance(task, Mapping) else {"labels": task}
        files = [key for key in ("labels", "predicates") if key in task and not str(task[key]).startswith(BUILTIN)]
        return task | {key: absolute(task[key]) for key in files}

    def of_summarizer(settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        if settings.get("class") and (base is None or base.is_local):
            return {**settings, "folder": absolute(settings.get("folder") or ".")}
        model = str(settings.get("model") or "")
        is_folder = model.startswith(("/", ".", "~")) or (model and os.path.isdir(absolute(model)))
        return {**settings, "model": absolute(model)} if is_folder else settings

    content = content | {
        key: absolute(content[key]) for key in ("data", "splits", "descriptions", "cache") if key in content
    }
    for key, resolve in [("tasks", of_task), ("summarizers", of_summarizer)]:
        if isinstance(content.get(key), Mapping):
            content[key] = {name: resolve(entry) for name, entry in content[key].items()}
    return content


def _describe(error: ValidationError) -> str:
    # A misspelt key also makes the right one "missing", so it is the one to report.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    keys = [part for part in problem["loc"] if isinstance(part, str) and "[" not in part]
    place = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        known = {key.lower(): key for key in _known_keys(Sweep, keys[:-1])}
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
