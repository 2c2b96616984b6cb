"""The shape of the package, as docs/development.md describes it."""

import ast
import inspect
from pathlib import Path
from typing import get_args

import pytest

import cachedsum
from cachedsum.base.choices import IntegrationName, SummarizerKind
from cachedsum.base.parts import find_part
from cachedsum.config.sweep import Controls
from cachedsum.model.integrations import Integration
from cachedsum.runs.controls import HistoryModel, Variation
from cachedsum.summaries.summarizer import Summarizer

PACKAGE = Path(cachedsum.__file__).parent
LAYERS = [
    "cli",
    "commands",
    "distributed",
    "runs bundle",
    "summaries model",
    "tabular importers matching",
    "data",
    "config encoder",
    "base",
]
DEPTH = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer.split()}


def imports(folder):
    """Each file with each module that it names, also inside functions."""
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


def test_the_top_level_holds_only_folders():
    assert {path.name for path in PACKAGE.iterdir()} - {"__pycache__"} == {*DEPTH, "__init__.py", "__main__.py"}


@pytest.mark.parametrize("folder", DEPTH)
def test_a_folder_imports_only_from_those_below_it(folder):
    used = {module.split(".")[1] for _, module in imports(PACKAGE / folder) if module.startswith("cachedsum.")}
    assert {other for other in used - {folder} if DEPTH[other] <= DEPTH[folder]} == set()


def test_ray_is_imported_in_one_folder_and_its_private_names_in_one_file():
    def files_importing(*prefixes):
        return {
            file.relative_to(PACKAGE).as_posix()
            for file, module in imports(PACKAGE)
            if f"{module}.".startswith(prefixes)
        }

    # `run` names the type of its result.
    assert {file for file in files_importing("ray.") if not file.startswith("distributed/")} == {"commands/run.py"}
    assert files_importing("ray._") == {"distributed/ray_internals.py"}
    assert not files_importing("unittest.")
    assert not [module for _, module in imports(PACKAGE.parent / "analysis") if module.startswith("cachedsum")]


def test_every_part_that_a_sweep_can_name_has_its_class():
    every_control = Controls.model_validate(
        {name: 1 if field.default is None else True for name, field in Controls.model_fields.items()}
    )
    variations, history_models = dict(every_control.variations()), every_control.history_models()
    assert {*variations, *history_models} == set(Controls.model_fields)
    for package, names, interface in [
        ("summaries.kinds", get_args(SummarizerKind), Summarizer),
        ("model.integrations", get_args(IntegrationName), Integration),
        ("runs.controls", variations, Variation),
        ("runs.controls", history_models, HistoryModel),
    ]:
        for part in (find_part(f"cachedsum.{package}", name) for name in names):
            assert issubclass(part, interface) and not inspect.isabstract(part)
