"""The ICD-10-CM coder."""

from notesift.rules.coding.model import Coder
from notesift.rules.coding.schema import CodingFile
from notesift.terminology.hierarchy import ICD10_HIERARCHY


class Icd10File(CodingFile):
    code_index = 1


class Icd10Coder(Coder):
    schema = Icd10File
    hierarchy = ICD10_HIERARCHY


MODEL_CLASS = Icd10Coder
