"""ICD-10-CM codes for radiology reports."""

from notesift.models.task import TaskSpec
from notesift.rules.schema import declare_packaged_task
from notesift.terminology.code_system import ICD10CM

TASK = declare_packaged_task(TaskSpec("icd10", details=("titles",), code_system=ICD10CM))
