"""Follow-up instructions and appointments."""

from notesift.models.task import TaskSpec
from notesift.rules.schema import declare_packaged_task

TASK = declare_packaged_task(TaskSpec("followup", details=("date", "time", "clinician", "place")))
