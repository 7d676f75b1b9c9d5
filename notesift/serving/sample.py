"""`label --sample`: a stratified random sample of the notes, enriched by the rules of the models' tasks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from notesift.corpora.notes import Note, NoteOptions, open_notes
from notesift.corpora.run_record import SAMPLE_COLUMNS
from notesift.errors import NotesiftError
from notesift.serving.job_config import JobConfig
from notesift.serving.jobs import Failure, LabelJob, iter_chunks
from notesift.serving.pool import compute_pool_size, create_pool
from notesift.serving.review.sampling import assign_strata, compute_draw_probabilities, draw_order

type RuleResult = tuple[tuple[str, ...], bool]
"""A note's positive labels, and whether any rule matched it."""


@dataclass(frozen=True, slots=True)
class Sample:
    cells: dict[int, tuple[str, str]]
    """The values of `SAMPLE_COLUMNS`, by index among the eligible notes."""
    description: str

    def select_notes(self, notes: Iterable[Note]) -> Iterator[Note]:
        for index, note in enumerate(filter(_is_eligible, notes)):
            if cells := self.cells.get(index):
                yield note._replace(kept=(*note.kept, *cells))


class _Screener:
    def __init__(self, config: JobConfig) -> None:
        job = config.load_cached()
        assert isinstance(job, LabelJob)
        rule_models = (model.task.rules() for model in job.models if model.task.rules)
        self._job = LabelJob(list({model.name: model for model in rule_models}.values()), job.pipeline)

    def screen_chunk(self, notes: Sequence[Note]) -> list[RuleResult]:
        if not self._job.models:
            return [((), False)] * len(notes)
        results: list[RuleResult] = []
        for rows in self._job.run_per_note(notes):
            labels, scores = ({}, {}) if isinstance(rows, Failure) else (rows[0]["labels"], rows[0]["scores"])
            positive = tuple(label for model in labels for label in labels[model] if label in scores[model])
            results.append((positive, any(scores.values())))
        return results


def _is_eligible(note: Note) -> bool:
    return not note.error and bool(note.text) and not note.text.isspace()


def draw_sample(
    source: Path, config: JobConfig, note_options: NoteOptions, size: int, seed: int, workers: int | None
) -> Sample:
    """Read `source` once, and select `size` of its readable, non-empty notes."""
    if size < 1 or seed < 0:
        raise NotesiftError(f"sample must be at least 1 and seed at least 0; got {size} and {seed}.")
    if not (source.is_file() or source.is_dir()):
        raise NotesiftError(f"--sample reads its input twice, so that must be a file or directory; got {source}.")
    with open_notes(source, note_options) as notes:
        if reserved := set(SAMPLE_COLUMNS).intersection(map(str.lower, notes.kept_columns)):
            raise NotesiftError(f"--sample writes the column {min(reserved)}, so --keep cannot include it.")
        pool_size, chunks = compute_pool_size(iter_chunks(filter(_is_eligible, notes)), workers)
        with create_pool(partial(_Screener, config), pool_size) as pool:
            distinct_results: dict[RuleResult, RuleResult] = {}  # interned, so that a note costs one pointer
            results = [
                distinct_results.setdefault(result, result)
                for result in chain.from_iterable(pool.map_items(_Screener.screen_chunk, chunks))
            ]
        notes.selection.check_matches()
    if not results:
        raise NotesiftError(f"{source} has no note with any text to sample.")
    strata = assign_strata([labels for labels, _ in results], [has_match for _, has_match in results])
    sizes, indices = Counter(strata), draw_order(strata, seed)[:size].tolist()
    if size < len(sizes):
        raise NotesiftError(f"sample must be at least {len(sizes)}, the number of strata; got {size}.")
    probabilities = compute_draw_probabilities((strata[index] for index in indices), sizes)
    counts = Counter(strata[index] for index in indices)
    summary = "; ".join(f"{name}: {counts[name]:,} of {sizes[name]:,}" for name in sorted(sizes))
    design = (
        f"enriched by the task's rules ({summary}), so its percentages are not prevalences"
        if len(sizes) > 1
        else "at random, since no rule distinguishes them"
    )
    return Sample(
        {index: (strata[index], repr(probabilities[strata[index]])) for index in indices},
        f"Sampled {len(indices):,} of {len(strata):,} notes, {design}.",
    )
