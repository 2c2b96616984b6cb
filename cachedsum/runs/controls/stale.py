"""How often must summaries be refreshed? The cell's `lag` moves the end of its window back."""

from cachedsum.runs.cells import Cell
from cachedsum.runs.controls import Variation


class Stale(Variation):
    def suits(self, cell: Cell) -> bool:
        return cell.source == "recent"  # a summary of the record's start cannot go stale
