"""The source of a bundle's `predictor.py`: ours, with the modules that it imports from cachedsum written into it."""

import inspect
import re
from importlib import import_module

_OUR_IMPORT = re.compile(r"^from (cachedsum[\w.]+) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


def predictor_source() -> str:
    written: set[str] = set()

    def source_of(module: str) -> str:
        if module in written:
            return ""
        written.add(module)
        return _OUR_IMPORT.sub(lambda line: source_of(line[1]), inspect.getsource(import_module(module))) + "\n"

    return source_of("cachedsum.bundle.predictor")
