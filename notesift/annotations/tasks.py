"""What the registered tasks define for annotation files: column aliases, derived labels and code systems."""

import sys
from collections.abc import Collection, Sequence
from functools import cache

from notesift.corpora.columns import normalize_column_name
from notesift.models.registry import TASKS
from notesift.models.task import TaskSpec
from notesift.terminology.code_system import CodeSystem


class TaskIndex:
    """Look-up tables over several tasks. Where they conflict, the earlier task takes precedence."""

    def __init__(self, tasks: Sequence[TaskSpec]) -> None:
        self.specs = tasks
        self.aliases = {
            normalize_column_name(header): label for task in reversed(tasks) for header, label in task.aliases.items()
        }
        """Labels by normalized column name."""
        self.derived = {
            normalize_column_name(label): sources for task in reversed(tasks) for label, sources in task.derived.items()
        }
        """Source labels by normalized derived label."""
        self.ignored_columns = {normalize_column_name(header) for task in tasks for header in task.ignored_columns}
        systems = (task.code_system for task in tasks if task.code_system)
        self.code_systems = list(dict.fromkeys(systems))
        system_columns = (column for system in self.code_systems for column in system.columns)
        self.code_columns = ("codes", *dict.fromkeys(system_columns), "code")
        self.list_columns = ("labels", *self.code_columns, "label", "tags")

    def normalize_label(self, name: str) -> str:
        """Return a key that ignores case and punctuation, and is equal for a label and its aliases."""
        key = normalize_column_name(name)
        return self.aliases.get(key, key).lower()

    def select_by_columns(self, column_keys: Collection[str]) -> TaskIndex:
        """Return the index of the tasks whose aliases a table uses, the task with the most matches first.

        A single one-word alias may be a user's own label, so it selects a task only if that has no other alias.
        """
        matches = []
        for task in self.specs:
            headers = [header for header in task.aliases if normalize_column_name(header) in column_keys]
            if len(" ".join(headers).split()) > 1 or len(headers) == len(task.aliases) == 1:
                matches.append((len(headers), task))
        return TaskIndex([task for _, task in sorted(matches, key=lambda match: -match[0])])

    def detect_code_system(self, items: Collection[str], column: str = "") -> CodeSystem | None:
        """Return the system that `column` is named after or that most `items` match; None if they are not codes."""
        column_key = normalize_column_name(column)
        candidates = [
            system
            for system in self.code_systems
            if (system.column_keyword and system.column_keyword in column_key)
            or sum(map(system.is_well_formed, items)) > len(items) / 2
        ]
        # Systems can share a syntax (V10.0 is well formed in two ICD revisions), so existing codes break ties.
        return max(
            candidates,
            key=lambda system: (
                column_key in map(normalize_column_name, system.columns),
                sum(map(system.is_well_formed, items)),
                sum(map(system.is_valid, items)),
            ),
            default=None,
        )


def get_task_index() -> TaskIndex:
    """Return the index of the built-in tasks and those registered as entry points."""
    return _load_task_index(tuple(sys.path))


@cache
def _load_task_index(search_path: tuple[str, ...]) -> TaskIndex:
    """`search_path` is only the cache key: it determines which entry points are visible."""
    return TaskIndex([TASKS.load_object(name) for name in TASKS.list_names()])
