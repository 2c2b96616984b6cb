"""Does the tail add anything? The network gets one blank event in its place."""

from cachedsum.runs.controls import Variation


class NoTail(Variation):
    reads_tail = False
