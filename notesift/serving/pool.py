"""Worker processes that each hold a state object, and return results in submission order."""

import multiprocessing
import os
import pickle
import signal
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Self

from notesift.errors import NotesiftError

_PREFETCH_TASK_COUNT = 4  # per worker: so that one slow batch does not leave the other workers idle
_CHUNKS_PER_WORKER = 4  # with fewer, a worker's start-up time exceeds the time that it saves


class WorkerExitError(NotesiftError):
    pass


def serialize_object(value: object) -> bytes:
    """Pickle `value` for another process. cloudpickle also supports the classes of a script or notebook."""
    import cloudpickle  # type: ignore[import-untyped]

    try:
        serialized: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise NotesiftError(
            f"A model object cannot be pickled for a worker process ({type(error).__name__}). "
            "Pass it as 'package.module:object', or use workers=1."
        ) from None
    return serialized


class InlinePool[State]:
    """The interface of `ProcessPool`, in the calling process."""

    def __init__(self, create_state: Callable[[], State]) -> None:
        self._state = create_state()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def map_items[Result](self, function: Callable[[State, Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        return (function(self._state, item) for item in items)


class ProcessPool[State]:
    """Each worker has a dedicated pipe, so either end detects immediately that the other has exited.

    The standard pools share one queue: they hang when a worker is killed during a reply, and outlive a killed parent.
    """

    def __init__(self, create_state: Callable[[], State], worker_count: int) -> None:
        serialized_factory = serialize_object(create_state)
        context = multiprocessing.get_context("spawn")
        self._idle_pipes: SimpleQueue[Any] = SimpleQueue()
        self._threads = ThreadPoolExecutor(worker_count)
        self._workers = []
        for _ in range(worker_count):
            parent_pipe, child_pipe = context.Pipe()
            process = context.Process(target=_run_worker_loop, args=(child_pipe, serialized_factory), daemon=True)
            process.start()
            child_pipe.close()
            self._workers.append((process, parent_pipe))
            self._idle_pipes.put(parent_pipe)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, _pipe in self._workers:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process, pipe in self._workers:
            process.join()
            pipe.close()

    def map_items[Result](self, function: Callable[[State, Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._threads.submit(self._call_worker, function, item))
            if len(pending) >= _PREFETCH_TASK_COUNT * len(self._workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _call_worker[Result](self, function: Callable[[State, Any], Result], item: Any) -> Result:
        pipe = self._idle_pipes.get()
        try:
            pipe.send((function, item))
            result: Result | Exception = pipe.recv()
        except EOFError, OSError:
            raise WorkerExitError(
                f"A worker process exited, possibly out of memory; reduce --workers (now {len(self._workers)})."
            ) from None
        finally:
            self._idle_pipes.put(pipe)
        if isinstance(result, Exception):
            raise result
        return result


def create_pool[State](create_state: Callable[[], State], size: int) -> InlinePool[State] | ProcessPool[State]:
    return ProcessPool(create_state, size) if size > 1 else InlinePool(create_state)


def compute_pool_size[Chunk](chunks: Iterator[Chunk], workers: int | None) -> tuple[int, Iterator[Chunk]]:
    """Return the number of workers that the input justifies, found by prefetching, and all the chunks."""
    prefetched = deque(islice(chunks, 2 * _CHUNKS_PER_WORKER))
    if workers is None and len(prefetched) == 2 * _CHUNKS_PER_WORKER:
        from joblib import cpu_count  # unlike the standard library's, it respects a container's CPU quota

        workers = cpu_count()
    prefetched += islice(chunks, max((workers or 1) - 2, 0) * _CHUNKS_PER_WORKER)
    pool_size = max(1, min(workers or 1, len(prefetched) // _CHUNKS_PER_WORKER))
    return pool_size, chain((prefetched.popleft() for _ in range(len(prefetched))), chunks)


def _run_worker_loop(pipe: Connection, serialized_factory: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    for library in ("OMP", "OPENBLAS", "MKL"):  # the workers already occupy every core
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    state = _call_capturing_errors(lambda: pickle.loads(serialized_factory)())
    with suppress(EOFError, OSError):
        while True:
            function, item = pipe.recv()
            pipe.send(state if isinstance(state, Exception) else _call_capturing_errors(function, state, item))


def _call_capturing_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (NotesiftError, OSError, MemoryError) as error:
        return error
    except Exception as error:
        # Print only the frames: a library's message may contain note text.
        traceback.print_tb(error.__traceback__)
        return NotesiftError(f"A worker raised an unexpected {type(error).__name__}; its traceback is above.")
