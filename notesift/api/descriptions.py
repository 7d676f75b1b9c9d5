"""What evaluation results say about their run: its settings, filters and label titles."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from notesift.annotations.dataset import Annotations
from notesift.annotations.options import AnnotationOptions
from notesift.annotations.tasks import get_task_index
from notesift.evaluation.compare import Comparison
from notesift.evaluation.evaluate import Evaluation
from notesift.evaluation.sweep import SweepResult
from notesift.models.base import Model
from notesift.nlp.options import PipelineOptions
from notesift.reports.wording import TitleSource, collect_titles, describe_filters


def collect_settings(reading: AnnotationOptions, options: PipelineOptions, **settings: object) -> dict[str, object]:
    """Return `settings`, and the reading and pipeline options that differ from their defaults."""
    defaults = asdict(AnnotationOptions()) | PipelineOptions().to_dict()
    return settings | {
        name: value for name, value in (asdict(reading) | options.to_dict()).items() if value != defaults[name]
    }


def describe_result[R: (Evaluation, SweepResult, Comparison)](
    result: R, annotations: Annotations, models: Sequence[Model], reading: AnnotationOptions
) -> R:
    """Return `result` with the titles of its labels, and a remark that names the row filters."""
    sources: list[TitleSource] = [model.task for model in models]
    if annotations.code_system:
        sources.append(annotations.code_system)
    elif not models:
        sources += [task for task in get_task_index().specs if not task.code_system]
    remarks = [*filter(None, [describe_filters(reading.where)]), *result.remarks]
    return replace(result, titles=collect_titles(result.metrics.label.unique(), sources), remarks=remarks)
