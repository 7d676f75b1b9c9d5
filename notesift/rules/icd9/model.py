"""The ICD-9-CM coder."""

from notesift.rules.coding.model import Coder
from notesift.rules.coding.schema import CodingFile
from notesift.terminology.hierarchy import ICD9_HIERARCHY


class Icd9File(CodingFile):
    code_index = 0


class Icd9Coder(Coder):
    schema = Icd9File
    hierarchy = ICD9_HIERARCHY


MODEL_CLASS = Icd9Coder
