"""Telling the user how the work is going: bars in a terminal, plain periodic lines in a log."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

LOG_INTERVAL_SECONDS = 30


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


class Progress:
    """Progress through `total` items, which together are `work` units of expected effort."""

    def __init__(self, total: int, work: float, show: Callable[["Progress"], None]) -> None:
        self.total, self.done = total, 0
        self._work, self._work_done = work, 0.0
        self._show = show
        self._started = time.monotonic()
        self._first_advance: tuple[float, float] | None = None

    def advance(self, items: int = 0, work: float | None = None) -> None:
        self.done += items
        self._work_done += items if work is None else work
        if self._first_advance is None and self._work_done:
            self._first_advance = time.monotonic(), self._work_done
        self._show(self)

    @property
    def fraction(self) -> float:
        return min(self._work_done / self._work, 1.0) if self._work else 1.0

    def __str__(self) -> str:
        now = time.monotonic()
        text = f"{self.done:,}/{self.total:,}, {format_duration(now - self._started)}"
        if self._first_advance and self.done < self.total:
            # The rate is taken from the first advance on, which leaves out the workers' start-up.
            since, work_then = self._first_advance
            if self._work_done > work_then and now - since > 2:
                left = max(self._work - self._work_done, 0) * (now - since) / (self._work_done - work_then)
                text += f", about {format_duration(left)} left"
        return text


class Reporter:
    """Writes to standard error, so that standard output holds only results."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.seconds: defaultdict[str, float] = defaultdict(float)
        """The time spent in each step that was `timed`."""

    def note(self, message: str) -> None:
        self._console.print(message)

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[step] += time.monotonic() - started

    @contextmanager
    def progress(self, title: str, total: int, work: float | None = None) -> Iterator[Progress]:
        display = self._bar if self._console.is_terminal else self._lines
        with display(title) as show:
            progress = Progress(total, total if work is None else work, show)
            show(progress)
            yield progress

    @contextmanager
    def _bar(self, title: str) -> Iterator[Callable[[Progress], None]]:
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[progress]}"),
        )
        with bars.Progress(*columns, console=self._console, refresh_per_second=2) as bar:
            task = bar.add_task(title, total=1.0, progress="")
            yield lambda progress: bar.update(task, completed=progress.fraction, progress=progress)

    @contextmanager
    def _lines(self, title: str) -> Iterator[Callable[[Progress], None]]:
        next_line, finished = 0.0, False

        def show(progress: Progress) -> None:
            nonlocal next_line, finished
            if not finished and (time.monotonic() >= next_line or progress.done == progress.total):
                self.note(f"{title}: {progress}")
                next_line, finished = time.monotonic() + LOG_INTERVAL_SECONDS, progress.done == progress.total

        yield show
