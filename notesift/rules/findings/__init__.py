"""Chest radiology findings."""

from dataclasses import replace

from notesift.models.task import TaskSpec
from notesift.rules.schema import declare_packaged_task


def add_detail_columns(task: TaskSpec) -> TaskSpec:
    """Each finding has a status column."""
    return replace(task, details=(*task.labels, "evidence"))


TASK = add_detail_columns(declare_packaged_task(TaskSpec("findings")))
