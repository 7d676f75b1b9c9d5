"""The `llm:TASK` model: scores and evidence from an LLM's answers for each part of a note."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Self

import orjson

from notesift.errors import NotesiftError, import_extra
from notesift.llm.alignment import Span, align_quote, split_span
from notesift.llm.options import MIN_PART_SIZE, MODEL_VARIABLE, NAME_SUFFIX, UNVERIFIED, LLMOptions
from notesift.llm.prompt import Prompt
from notesift.llm.replies import Answer
from notesift.models.base import Evidence, Model, Prediction
from notesift.models.policy import DEFAULT_THRESHOLD, Constraints
from notesift.models.task import TaskSpec

if TYPE_CHECKING:
    from notesift.llm.client import ChatClient
    from notesift.nlp.pipeline import Batch

type PartAnswers = list[tuple[Span, dict[str, Answer]]]

USAGE_COUNTS = (
    "requests",
    "cached_replies",
    "invalid_replies",
    "prompt_tokens",
    "completion_tokens",
    "split_notes",
    "unverified_positives",
    "answers_without_probability",
)
_MAX_NEGATIVE_SCORE = 0.499
_STORED_TASK_FIELDS = (
    "name", "labels", "titles", "definitions", "examples", "counterexamples", "aliases", "derived", "ignored_columns"
)  # fmt: skip


class LLMModel:
    """Constructing the model validates its options, and makes no request."""

    def __init__(self, task: TaskSpec, options: LLMOptions) -> None:
        import_extra("openai", "llm")
        from notesift.llm.destination import validate_url

        if task.code_system:
            raise NotesiftError(
                f"An LLM cannot label {task.name}, which has a whole code system as its labels. "
                "Define the codes that you need in a task file: notesift init NAME."
            )
        self.options = options.apply_environment()
        self.url = validate_url(self.options)
        if not self.options.model:
            raise NotesiftError(f"An LLM requires --llm-model or {MODEL_VARIABLE}: the server's name for the model.")
        self.name, self.prompt = task.name + NAME_SUFFIX, Prompt(task)
        # The task's thresholds and details are those of its rules.
        self.task = replace(task, thresholds={}, fall_back_to_best=False, details=(UNVERIFIED,), postprocess=None)
        self._usage = Counter[str]()

    def predict(self, batch: Batch) -> list[Prediction]:
        from anyio.from_thread import start_blocking_portal

        # The event loop has its own thread, since the caller may be running one, as a notebook does.
        with start_blocking_portal() as portal:
            return portal.call(self._predict_texts, batch.texts)

    def pop_usage(self) -> dict[str, int]:
        """Return the `USAGE_COUNTS` since the last call."""
        return {name: self._usage.pop(name, 0) for name in USAGE_COUNTS}

    def describe_request(self) -> dict[str, Any]:
        """Return the settings that determine the answers, for a run record."""
        prompt = {"prompt": self.prompt.instructions, "schema": self.prompt.schema}
        return {"model": self.options.model, **prompt, "part_size": self.options.part_size}

    def serialize_task(self) -> bytes:
        """Return the task and the LLM's name. The URL is omitted: a model directory must not choose where notes go."""
        task = {name: getattr(self.task, name) for name in _STORED_TASK_FIELDS}
        return orjson.dumps({"model": self.options.model, "task": task, "constraints": asdict(self.task.constraints)})

    @classmethod
    def from_serialized(cls, content: bytes, options: LLMOptions) -> Self:
        stored, requested_model = orjson.loads(content), options.apply_environment().model
        if requested_model not in (None, "", stored["model"]):
            raise NotesiftError(
                f"The thresholds were tuned for the LLM {stored['model']}; got --llm-model {requested_model}."
            )
        constraints = Constraints(**stored["constraints"] | {"exclusive": tuple(stored["constraints"]["exclusive"])})
        return cls(TaskSpec(**stored["task"], constraints=constraints), replace(options, model=stored["model"]))

    async def _predict_texts(self, texts: Sequence[str]) -> list[Prediction]:
        import asyncio

        from notesift.llm.client import ChatClient

        predictions: dict[str, Prediction] = {}
        pending_texts = iter(dict.fromkeys(texts))

        async def process_pending_texts() -> None:
            for text in pending_texts:
                predictions[text] = await self._predict_text(client, text)

        try:
            async with ChatClient(self.url, self.options, self._usage) as client, asyncio.TaskGroup() as task_group:
                for _ in range(min(self.options.concurrency, len(texts))):
                    task_group.create_task(process_pending_texts())
        except ExceptionGroup as group:
            error = group.exceptions[0]
        else:
            for prediction in map(predictions.__getitem__, texts):
                self._usage["unverified_positives"] += len(prediction.details.get(UNVERIFIED, ()))
            return [predictions[text] for text in texts]
        error.__context__ = None  # the client library's exception holds the request and the response
        raise error

    async def _predict_text(self, client: ChatClient, text: str) -> Prediction:
        from notesift.llm.client import ContextOverflowError, RequestFailedError

        try:
            text.encode()
        except UnicodeError:
            return Prediction(error="The note contains an unpaired surrogate, which is invalid Unicode.")
        parts: PartAnswers = []
        pending_spans = split_span(text, (0, len(text)), self.options.part_size) if text.strip() else []
        overflowed_requests = []
        while pending_spans:
            start, end = span = pending_spans.pop(0)
            request = self.prompt.build_request(text[start:end])
            try:
                parts.append((span, await client.fetch_answers(request, self.task.labels)))
            except RequestFailedError as error:
                return Prediction(error=str(error))
            except ContextOverflowError:
                overflowed_requests.append(request)
                if end - start <= MIN_PART_SIZE:
                    # Cached overflows would fail the note even after the server's context has been enlarged.
                    for request in overflowed_requests:
                        client.discard_reply(request)
                    return Prediction(
                        error=f"The LLM's context is too small for the prompt and {end - start} characters."
                    )
                pending_spans[:0] = split_span(text, span, (end - start) * 5 // 8)
        self._usage["split_notes"] += len(parts) > 1
        self._usage["answers_without_probability"] += sum(
            answer.probability is None for _, answers in parts for answer in answers.values()
        )
        return _aggregate_answers(text, parts, self.task.constraints.exclusive)


def _aggregate_answers(text: str, parts: PartAnswers, exclusive: Sequence[str]) -> Prediction:
    """Give each label its highest score over the parts. Among `exclusive` labels, the last part's positive wins.

    An answer with no quote in its part scores 0, so that no threshold makes a label positive without evidence.
    """
    supported: dict[str, list[tuple[float, list[Evidence]]]] = {}
    unverified = set()
    for (offset, part_end), answers in parts:
        spans = {label: align_quote(answer.quote, text[offset:part_end]) for label, answer in answers.items()}
        if positive_exclusive := {label for label in exclusive if spans.get(label) and answers[label].applies}:
            for label in set(exclusive) - positive_exclusive:
                supported.pop(label, None)
        for label, answer in answers.items():
            if spans[label] and (score := _compute_score(answer)):
                evidence = [Evidence(offset + start, offset + end, "llm") for start, end in spans[label]]
                supported.setdefault(label, []).append((score, evidence))
            elif answer.applies:
                unverified.add(label)
    prediction = Prediction()
    for label, candidates in supported.items():
        best, *others = sorted(candidates, key=lambda candidate: -candidate[0])
        selected = [best, *(candidate for candidate in others if candidate[0] >= DEFAULT_THRESHOLD)]
        prediction.scores[label] = best[0]
        prediction.evidence[label] = list(dict.fromkeys(passage for _, passages in selected for passage in passages))
    prediction.details[UNVERIFIED] = sorted(
        label for label in unverified if prediction.scores.get(label, 0) < DEFAULT_THRESHOLD
    )
    return prediction


def _compute_score(answer: Answer) -> float:
    """The probability, clipped to the side of the default threshold that the answer is on."""
    if answer.probability is None:
        return float(answer.applies)
    probability = round(answer.probability, 8)
    return max(probability, DEFAULT_THRESHOLD) if answer.applies else min(probability, _MAX_NEGATIVE_SCORE)


def describe_usage(usage: Mapping[str, int]) -> str:
    """Summarize the result of `LLMModel.pop_usage`."""
    return "; ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in usage.items() if count) + "."


def find_llm(model: Model) -> LLMModel | None:
    """Return `model`, or the model inside a tuned copy, if it is an LLM."""
    inner = getattr(model, "inner", model)
    return inner if isinstance(inner, LLMModel) else None
