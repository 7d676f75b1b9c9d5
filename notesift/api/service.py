"""Run the HTTP service, and open or export the review of a batch run."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from notesift.annotations.labels import format_truncated_list, normalize_label
from notesift.api.labelling import Models, build_label_settings
from notesift.corpora.output import check_output
from notesift.corpora.tables import write_table
from notesift.corpora.values import DateOrder
from notesift.errors import NotesiftError
from notesift.llm.options import LLMOptions
from notesift.models.registry import TASKS
from notesift.models.task import TaskSpec
from notesift.nlp.options import PipelineOptions
from notesift.rules.model import is_rule_path, load_task
from notesift.serving.http.access import AccessPolicy
from notesift.serving.http.app import create_app
from notesift.serving.http.server import bind_port, run_server
from notesift.serving.http.workers import RequestWorkers
from notesift.serving.review.creation import NotesFile, compute_run_digest, create_review, select_model_to_review
from notesift.serving.review.database import is_database
from notesift.serving.review.draws import SamplingFrame
from notesift.serving.review.export import export_table
from notesift.serving.review.progress import Progress
from notesift.serving.review.queues import Queues
from notesift.serving.review.store import ReviewStore

if TYPE_CHECKING:
    from notesift.studies.rollup.units import UnitOptions


@dataclass(frozen=True, slots=True)
class ReviewOptions:
    """The review options of `notesift serve`."""

    review: str | Path
    """The output of `notesift label`, or a review file to resume."""
    notes: str | Path | None = None
    """The notes that were labelled. Required for a new review."""
    store: str | Path | None = None
    """The review file. Defaults to LABELS.MODEL.review.sqlite."""
    review_model: str | None = None
    """The model to review, if the run has several."""
    labels: Sequence[str] = ()
    """The labels to review. Defaults to all."""
    sample: int | None = None
    """The number of notes or units in the random sample. Defaults to the review's last value, or 200."""
    blind: bool | None = None
    """Show only the random sample, without the model's predictions. Defaults to True once a review has been blind."""
    text_column: str | None = None
    """The column of note text. Defaults to the run's, as do `id_column` and `encoding`."""
    id_column: str | None = None
    """The column of note ids."""
    patient_column: str | None = None
    """The column of patient ids, if it is not detected."""
    encoding: str | None = None
    """The encoding of text files."""
    by: str | None = None
    """The unit to sample: `note`, `admission`, `patient` or a column. Defaults to `admission` with a cohort."""
    cohort: str | Path | None = None
    """A table of stays or patients. This and the following fields define the units, as in `rollup`."""
    anchor: str | None = None
    within: str | None = None
    until: str | None = None
    before: str | None = None
    edge_days: Literal["exclude", "include"] = "exclude"
    where: str | Sequence[str] = ()
    time_column: str | None = None
    date_order: DateOrder | None = None


def open_review(options: ReviewOptions, pipeline_options: PipelineOptions = PipelineOptions()) -> Queues:
    """Resume the review that `options` refers to, or create it."""
    run, model, unit_options = Path(options.review), options.review_model, _build_unit_options(options)
    if is_database(run):
        if options.store:
            raise NotesiftError(f"{run} is a review file already, so it takes no --store.")
        store = ReviewStore(run, pipeline_options)
    else:
        model = select_model_to_review(run, model, options.encoding or "utf-8")
        path = Path(options.store or run.with_name(f"{run.name}.{model}.review.sqlite"))
        if is_new := not path.exists():
            notes = _build_notes_file(options)
            create_review(path, run, notes, model, options.labels, _build_sampling_frame(run, unit_options))
        store = ReviewStore(path, pipeline_options)
        if not is_new and store.metadata.digest != compute_run_digest(run):
            raise NotesiftError(
                f"{path} is the review of other labels than {run} now holds. "
                f"Resume it with --review {path}, or create a new one with --store."
            )
    metadata = store.metadata
    labels_differ = options.labels and set(map(normalize_label, options.labels)) != set(
        map(normalize_label, metadata.labels)
    )
    if labels_differ or model not in (None, metadata.model):
        raise NotesiftError(
            f"{store.path} is a review of {metadata.model} on {format_truncated_list(metadata.labels)}, "
            "and its sample was drawn for those. Create a new one with --store."
        )
    if unit_options and _record_unit_options(unit_options) != metadata.unit_options:
        raise NotesiftError(
            f"The sample of {store.path} was drawn by {metadata.unit}, with other unit options. "
            "Omit them to resume it, or create a new review with --store."
        )
    store.update_settings(blind=options.blind, sample_size=options.sample)
    return Queues(store)


def _build_unit_options(options: ReviewOptions) -> UnitOptions | None:
    """Return None for a sample of all the run's notes."""
    names = ["cohort", "anchor", "within", "until", "before", "where"]
    by = options.by or ("admission" if options.cohort else "note")
    if by == "note" and not any(getattr(options, name) for name in names):
        return None
    from notesift.studies.rollup.units import UnitOptions

    names += ("notes", "id_column", "time_column", "edge_days", "date_order")
    return UnitOptions(by, encoding=options.encoding or "utf-8", **{name: getattr(options, name) for name in names})


def _record_unit_options(options: UnitOptions) -> dict[str, object]:
    return options.to_record() | {
        "cohort": Path(options.cohort).name if isinstance(options.cohort, str | Path) else None
    }


def _build_sampling_frame(run: Path, options: UnitOptions | None) -> SamplingFrame | None:
    if options is None:
        return None
    from notesift.studies.rollup.units import assign_units

    units = assign_units(run, options)
    units.check_unique_ids()
    unit_ids, note_rows = units.ids.tolist(), dict[str, list[int]]()
    unit_indices, rows = units.index.find_pairs(units.index.labelled, units.find_nonempty())
    for unit_index, row in zip(unit_indices.tolist(), rows.tolist(), strict=True):
        note_rows.setdefault(unit_ids[unit_index], []).append(row)
    return SamplingFrame(units.name, _record_unit_options(options), note_rows)


def _build_notes_file(options: ReviewOptions) -> NotesFile:
    if not options.notes:
        raise NotesiftError(
            f"A new review needs the notes that {options.review} was made from. Name them with --notes."
        )
    columns = (options.text_column, options.id_column, options.patient_column)
    return NotesFile(Path(options.notes), *columns, options.encoding)


def _load_task_file(model: object) -> TaskSpec | None:
    """Return the task of a served rule file, whose rules and definitions guide active learning."""
    return load_task(Path(model)) if isinstance(model, str | Path) and is_rule_path(Path(model)) else None


def export_review(review: str | Path, output: str | Path, *, overwrite: bool = False) -> Progress:
    """Write a review file's decisions as an annotation file, which `train`, `sweep` and `compare` read.

    Args:
        review: The review file.
        output: The table to write. Its suffix selects the format.
        overwrite: Replace `output` if it exists.

    Returns:
        The counts of reviewed and sampled notes at the time of the export.
    """
    store = ReviewStore(Path(review))
    check_output(output, overwrite=overwrite, inputs=[review])
    table, progress = export_table(store)
    write_table(table, output)
    return progress


def get_review_progress(review: str | Path) -> Progress:
    return ReviewStore(Path(review)).get_progress()


class Service(NamedTuple):
    """A running service, as passed to `on_ready`."""

    url: str
    models: list[str]
    review: ReviewStore | None
    generated_token: str | None
    """The token of a review that was started without one."""

    @property
    def page_url(self) -> str:
        return f"{self.url}/?token={self.generated_token}" if self.generated_token else self.url


def serve(
    model: Models = tuple(TASKS.builtins),
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_hosts: Sequence[str] = (),
    workers: int = 1,
    review: ReviewOptions | None = None,
    options: PipelineOptions = PipelineOptions(),
    icd10: bool = False,
    llm: LLMOptions = LLMOptions(),
    on_ready: Callable[[Service], None] = lambda _: None,
) -> None:
    """Serve models over HTTP until interrupted, as `notesift serve` does.

    Args:
        model: One model or several, as for `label`. Defaults to the built-in ones.
        host: The address to listen on. Any address but loopback requires `token`.
        port: The port to listen on; 0 selects a free one.
        token: The bearer token that requests must send. For a review, one is generated by default.
        allow_hosts: Host names by which a proxy reaches the service. They require `token`.
        workers: The number of labelling workers: a thread if 1, else processes.
        review: A batch run to open on the Review page.
        options: The pipeline's options.
        icd10: Add the ICD-10-CM equivalents of ICD-9 codes.
        llm: The server of an `llm:TASK` model.
        on_ready: Called once the models are loaded and the port is listening.
    """
    if workers < 1:
        raise NotesiftError(f"workers must be at least 1; got {workers}.")
    access = AccessPolicy(host, token, tuple(allow_hosts))
    encoding = (review.encoding if review else None) or "utf-8"
    generated_token = None
    if review and token is None:  # every local user can connect to loopback
        generated_token = secrets.token_hex(24)
        access = replace(access, token=generated_token)
    config, _ = build_label_settings(model, {"options": options, "icd10": icd10, "encoding": encoding, "llm": llm})
    with bind_port(host, port) as listener, RequestWorkers(config, workers) as request_workers:
        queues = open_review(review, options) if review else None
        model_names, store = [info.name for info in request_workers.models], queues.store if queues else None
        if store and not store.task:
            store.task = _load_task_file(dict(zip(model_names, config.models, strict=True)).get(store.metadata.model))
        app = create_app(request_workers, access, queues)
        run_server(app, listener, lambda url: on_ready(Service(url, model_names, store, generated_token)))
