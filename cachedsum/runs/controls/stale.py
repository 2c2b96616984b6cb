"""What does a gap before the tail cost? The cell's `lag` moves the end of its window back."""

from cachedsum.runs.cells import Cell
from cachedsum.runs.controls import Variation


class Stale(Variation):
    def suits(self, cell: Cell) -> bool:
        """A summary of the record's start cannot go stale, and one on a schedule has an age already."""
        return cell.source == "recent" and not cell.refresh
