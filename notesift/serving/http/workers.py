"""Labelling off the event loop. A request is parsed, labelled and serialised by one worker, a thread or a process."""

import asyncio
import gc
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, Self

import orjson
from starlette.requests import ClientDisconnect

from notesift.corpora.notes import Note
from notesift.corpora.schema import ModelInfo
from notesift.models.task import TaskSpec
from notesift.serving.http import messages
from notesift.serving.http.limits import RequestError
from notesift.serving.job_config import JobConfig
from notesift.serving.jobs import AnnotateJob, Job, LabelJob, iter_chunks
from notesift.serving.pool import InlinePool, ProcessPool, WorkerExitError

type ChunkResult = tuple[bytes, bool]
"""A chunk's rows as JSON without the brackets, and whether the request has more chunks."""
type StartMethod = Callable[[Labeller, bytes], ChunkResult | RequestError]
type Worker = InlinePool[Labeller] | ProcessPool[Labeller]


class Labeller:
    """The state of one worker. A `RequestError` is returned, not raised, so that it can cross processes."""

    def __init__(self, config: JobConfig) -> None:
        job = config.load_job()
        assert isinstance(job, LabelJob)
        self._label_job, self._annotate_job = job, AnnotateJob(job.pipeline)
        self._annotate_job.warm_up()
        self._pending_chunks: deque[tuple[Job, list[Note]]] = deque()
        gc.freeze()  # or every full collection would stall a request while it walked the vocabulary

    def describe_models(self, _: None) -> list[ModelInfo]:
        return self._label_job.infos

    def collect_titles(self, _: None) -> dict[str, dict[str, str]]:
        """Label titles by model name. The tasks stay in the worker, since a user's may not be picklable."""
        return {
            model.name: {label: title for label in model.task.policy.labels if (title := model.task.get_title(label))}
            for model in self._label_job.models
        }

    def describe_labels(self, labels_by_model: dict[str, list[str]]) -> dict[str, dict[str, dict[str, object]]]:
        """Return the title and decision rule of each label, by model. A coder's labels need not be listed."""
        return {
            model.name: {label: _describe_label(model.task, label) for label in labels_by_model[model.name]}
            for model in self._label_job.models
            if model.name in labels_by_model
        }

    def start_labelling(self, body: bytes) -> ChunkResult | RequestError:
        return self._start_request(body, self._select_label_job)

    def start_annotating(self, body: bytes) -> ChunkResult | RequestError:
        return self._start_request(body, lambda _: self._annotate_job)

    def process_chunk(self, _: None) -> ChunkResult:
        """Process the next chunk of the current request. If that raises, the remaining chunks are discarded."""
        chunks, self._pending_chunks = self._pending_chunks, deque()
        if not chunks:
            return b"", False
        job, notes = chunks.popleft()
        rows = job.run_notes([note.note_id for note in notes], [note.text for note in notes])
        serialized_rows = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        self._pending_chunks = chunks
        return serialized_rows, bool(chunks)

    def discard_request(self, _: None) -> None:
        self._pending_chunks.clear()

    def _start_request(self, body: bytes, select_job: Callable[[list[str] | None], Job]) -> ChunkResult | RequestError:
        try:
            request_notes, model_names = messages.read_request(body)
            job = select_job(model_names)
        except RequestError as error:
            return RequestError(error.status, error.message)  # without the frames, which hold the body
        notes = (
            Note(str(index) if note.note_id is None else note.note_id.strip(), note.text)
            for index, note in enumerate(request_notes, 1)
        )
        self._pending_chunks = deque((job, chunk) for chunk in iter_chunks(notes))
        return self.process_chunk(None)

    def _select_label_job(self, model_names: list[str] | None) -> Job:
        if model_names is None:
            return self._label_job
        served = {model.name: model for model in self._label_job.models}
        if not served.keys() >= set(model_names):
            raise RequestError(422, f"models: this service has only {', '.join(served)}.")
        return LabelJob([served[name] for name in dict.fromkeys(model_names)], self._label_job.pipeline)


def _describe_label(task: TaskSpec, label: str) -> dict[str, object]:
    policy = task.policy
    return {
        "title": task.get_title(label),
        "threshold": None if label in policy.derived else policy.thresholds.get(label, policy.default_threshold),
        "sources": policy.derived.get(label, ()),
        "requires": policy.constraints.requires.get(label),
        "exclusive": policy.constraints.exclusive if label in policy.constraints.exclusive else (),
    }


def _call_method[Result](worker: Worker, method: Callable[[Labeller, Any], Result], argument: Any = None) -> Result:
    return next(worker.map_items(method, [argument]))


class RequestWorkers:
    """One worker is a thread of this process. Several are processes, and one that exits is replaced."""

    def __init__(self, config: JobConfig, worker_count: int) -> None:
        create_labeller = partial(Labeller, config)
        self._start_worker: Callable[[], Worker]
        self._start_worker = (
            partial(InlinePool, create_labeller) if worker_count == 1 else partial(ProcessPool, create_labeller, 1)
        )
        self._threads = ThreadPoolExecutor(worker_count)
        self._idle_workers: SimpleQueue[Worker] = SimpleQueue()
        for _ in range(worker_count):
            self._idle_workers.put(self._start_worker())
        try:
            # Calls are round-robin, so this waits until each has loaded.
            for _ in range(worker_count):
                self.models = self._call_worker(Labeller.describe_models, None)
            self.titles = self._call_worker(Labeller.collect_titles, None)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        while not self._idle_workers.empty():
            self._idle_workers.get().__exit__()

    async def submit_request(self, start: StartMethod, body: bytes, receive: Callable[[], Awaitable[object]]) -> bytes:
        """Return the response body. After the request body, `receive` returns only when the client disconnects.

        A disconnect removes a queued request, and stops a running one after its current chunk.
        """
        is_cancelled = threading.Event()
        response = asyncio.ensure_future(self._run_in_thread(self._process_request, start, body, is_cancelled))
        disconnect = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((response, disconnect), return_when=asyncio.FIRST_COMPLETED)
            if not response.done():
                raise ClientDisconnect
            return response.result()
        finally:
            is_cancelled.set()
            response.cancel()
            disconnect.cancel()

    async def describe_labels(self, labels_by_model: dict[str, list[str]]) -> object:
        return await self._run_in_thread(self._call_worker, Labeller.describe_labels, labels_by_model)

    async def _run_in_thread[Result](self, function: Callable[..., Result], *arguments: object) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        except WorkerExitError, MemoryError:
            raise RequestError(503, "A worker process exited or ran out of memory. Retry the request.") from None

    def _process_request(self, start: StartMethod, body: bytes, is_cancelled: threading.Event) -> bytes:
        with self._acquire_worker() as worker:
            if isinstance(result := _call_method(worker, start, body), RequestError):
                raise RequestError(result.status, result.message)
            rows, has_more = result
            chunks = [rows]
            while has_more and not is_cancelled.is_set():
                rows, has_more = _call_method(worker, Labeller.process_chunk)
                chunks.append(rows)
            if has_more:
                _call_method(worker, Labeller.discard_request)
        return b"[%b]" % b",".join(filter(None, chunks))

    def _call_worker[Result](self, method: Callable[[Labeller, Any], Result], argument: Any) -> Result:
        with self._acquire_worker() as worker:
            return _call_method(worker, method, argument)

    @contextmanager
    def _acquire_worker(self) -> Iterator[Worker]:
        worker = self._idle_workers.get()
        try:
            yield worker
        except WorkerExitError:
            worker.__exit__()
            worker = self._start_worker()
            raise
        finally:
            self._idle_workers.put(worker)
