"""Numbers for the ids and codes that an import meets, part by part."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Numbering(dict[str, int]):
    """In the order of first sight."""

    _as_array = pa.array([], pa.string())

    def number(self, text: str) -> int:
        return self.setdefault(text, len(self))

    def look_up(self, texts: pa.Array) -> np.ndarray:
        """-1 for a text that has no number yet."""
        if len(self) > 4 * len(texts):  # Arrow is faster, but hashes all known texts anew
            return np.fromiter(map(self.get, texts.to_pylist(), repeat(-1)), np.int32, len(texts))
        if len(self._as_array) < len(self):
            self._as_array = pa.array(self, pa.string())
        return pc.index_in(texts, self._as_array).fill_null(-1).to_numpy(False, writable=True)
