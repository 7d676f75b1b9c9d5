"""ICD-9-CM codes for radiology reports."""

from notesift.models.task import TaskSpec
from notesift.rules.schema import declare_packaged_task
from notesift.terminology.code_system import ICD9CM

TASK = declare_packaged_task(TaskSpec("icd9", details=("titles",), code_system=ICD9CM))
