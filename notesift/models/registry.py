"""Look up tasks, models and training methods by name."""

from collections.abc import Mapping
from importlib.metadata import entry_points

from notesift.errors import IMPORT_PATH, NotesiftError, import_object
from notesift.models.base import Model
from notesift.models.task import TaskSpec


class Registry[T]:
    """Resolves a built-in name, the name of an entry point in `group`, or `package.module:object`.

    Objects are imported on first use, so a run loads only what it refers to.
    """

    def __init__(self, kind: str, group: str, builtins: Mapping[str, str]) -> None:
        self.kind, self.group, self.builtins = kind, group, builtins

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find_import_path(name) is not None

    def list_names(self) -> list[str]:
        return list(dict.fromkeys([*self.builtins, *sorted(entry_points(group=self.group).names)]))

    def load_object(self, name: str) -> T:
        if not (import_path := self._find_import_path(name)):
            choices = ", ".join(self.list_names())
            raise NotesiftError(f"There is no {self.kind} {name!r}. Use {choices}, or package.module:object.")
        loaded: T = import_object(import_path, f"the {self.kind} {name}")
        return loaded

    def find_module_name(self, name: str) -> str | None:
        return (self._find_import_path(name) or "").partition(":")[0] or None

    def _find_import_path(self, name: str) -> str | None:
        if name in self.builtins or IMPORT_PATH.fullmatch(name):
            return self.builtins.get(name, name)
        return next((entry_point.value for entry_point in entry_points(group=self.group, name=name)), None)


TASKS = Registry[TaskSpec](
    "task",
    "notesift.tasks",
    {name: f"notesift.rules.{name}:TASK" for name in ("goc", "icd9", "icd10", "findings", "followup")},
)
MODELS = Registry[Model]("model", "notesift.models", {})


def load_rule_model(task_name: str) -> Model:
    if not (load_rules := TASKS.load_object(task_name).rules):
        raise NotesiftError(f"The task {task_name} has no rules. Train a model for it with: notesift train.")
    return load_rules()
