"""Work on many tasks at once. In a ThreadPoolExecutor, a hung call would keep Ctrl-C from ending the process."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# How long Ctrl-C waits for replies that are already being paid for.
_GRACE_SECONDS = 5.0
# Results that may wait behind one slow task, for each thread.
_LEAD = 32


def concurrently(
    function: Callable[[T], R],
    tasks: Iterable[T],
    threads: int,
    halt: Callable[[BaseException], None],
    *,
    ordered: bool,
) -> Generator[R, None, None]:
    """At the first error `halt` is told, no task starts, those under way finish, and the error is raised."""
    waiting: SimpleQueue[tuple[int, T] | None] = SimpleQueue()
    finished: SimpleQueue[tuple[int, Any]] = SimpleQueue()
    errors: list[BaseException] = []
    workers: list[threading.Thread] = []

    def fail(error: BaseException) -> None:
        errors.append(error)
        halt(error)

    def work() -> None:
        while (task := waiting.get()) is not None and not errors:
            try:
                finished.put((task[0], function(task[1])))
            except BaseException as error:
                fail(error)
                finished.put((task[0], None))

    early: dict[int, R] = {}
    given = taken = 0

    def take() -> R:
        while taken not in early:
            number, result = finished.get()
            if errors:
                raise errors[0]
            early[number if ordered else taken] = result
        return early.pop(taken)

    deadline = None
    try:
        for task in tasks:
            if len(workers) < threads:
                workers.append(threading.Thread(target=copy_context().run, args=(work,), daemon=True))
                workers[-1].start()
            waiting.put((given, task))
            given += 1
            if given - taken >= threads * (_LEAD if ordered else 2):
                result, taken = take(), taken + 1
                yield result
        while taken < given:
            result, taken = take(), taken + 1
            yield result
    except BaseException as error:
        if taken < given:
            fail(error)
        if not isinstance(error, Exception):
            deadline = time.monotonic() + _GRACE_SECONDS
        raise
    finally:
        for _ in workers:
            waiting.put(None)
        for worker in workers:
            worker.join(None if deadline is None else max(0, deadline - time.monotonic()))
