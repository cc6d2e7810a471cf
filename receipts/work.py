"""Where chunks are worked on, and who hears of progress."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Work:
    """With no executor, everything runs in the calling thread. `progress` gets a stage's name and the share done."""

    executor: Executor | None = None
    progress: Callable[[str, float], None] | None = None
    # Tasks in flight. It bounds memory, and should be at least twice the number of workers.
    window: int = 8
    # With fewer tasks than this, starting processes costs more than it saves.
    inline_below: int = 4

    def map(self, function: Callable[[T], R], tasks: Iterable[T], stage: str = "", total: int = 0) -> Iterator[R]:
        """Results in the order of the tasks, which are drawn only as fast as results are taken."""
        for done, result in enumerate(self._results(function, iter(tasks)), start=1):
            if total:
                self.report(stage, done / total)
            yield result

    def report(self, stage: str, share: float) -> None:
        if self.progress is not None:
            self.progress(stage, share)

    def _results(self, function: Callable[[T], R], tasks: Iterator[T]) -> Iterator[R]:
        head = list(islice(tasks, self.inline_below)) if self.executor else []
        few = len(head) < self.inline_below
        tasks = chain(iter(head), tasks)
        del head
        if self.executor is None or few:
            yield from map(function, tasks)
            return
        pending: deque[Future[R]] = deque()
        try:
            for task in tasks:
                pending.append(self.executor.submit(function, task))
                if len(pending) >= self.window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


INLINE = Work()
