"""The `analysis` package that was installed with cachedsum, even where a user's own analysis.py would hide it."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from cachedsum.base.errors import InputError


def _import_analysis() -> ModuleType:
    ours = str(Path(__file__).parents[2] / "analysis/__init__.py")
    found = sys.modules["analysis"].__spec__ if "analysis" in sys.modules else PathFinder.find_spec("analysis")
    if found and found.origin == ours:
        return importlib.import_module("analysis")
    spec = importlib.util.spec_from_file_location("cachedsum._analysis", ours)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import analysis
else:
    analysis = _import_analysis()


@contextmanager
def analysis_errors_as_bad_input() -> Iterator[None]:
    try:
        yield
    except analysis.AnalysisError as error:
        raise InputError(str(error)) from None
