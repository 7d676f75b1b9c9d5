"""The schema of a rule file's `[[terms]]` entries."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from notesift.nlp.patterns import Pattern
from notesift.terminology import icd
from notesift.terminology.thesaurus import CUI


class Term(Pattern):
    """Phrases for the concept `id`."""

    name: str | None = None
    cui: str | None = None
    type: str | None = Field(None, min_length=1)
    icd9: str | None = None
    means: str | None = None
    """A vocabulary term. The phrases are linked to its concept."""
    ignore: bool = False
    """The phrases produce no mention, and suppress the shorter terms that they contain."""
    case: Literal["any", "upper", "distinct"] = "any"
    """`upper` requires upper case. `distinct` also requires a sentence that is not all upper case."""

    @field_validator("cui")
    @classmethod
    def _validate_cui(cls, cui: str) -> str:
        if not CUI.fullmatch(cui):
            raise ValueError(f"{cui!r} is not a CUI, such as C0015967")
        return cui

    @field_validator("icd9")
    @classmethod
    def _normalize_icd9(cls, code: str) -> str:
        if not icd.is_valid(code):
            raise ValueError(f"{code!r} is not an ICD-9-CM diagnosis code")
        return icd.format_icd9(code)

    @model_validator(mode="after")
    def _validate_definition(self) -> Self:
        if not self.phrases:
            raise ValueError(f"term {self.id!r} is empty; give phrases")
        if sum((self.ignore, bool(self.means), any((self.name, self.cui, self.type, self.icd9)))) > 1:
            raise ValueError(f"term {self.id!r} may set only one of: ignore; means; name, cui, type and icd9")
        return self
