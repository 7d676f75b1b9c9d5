"""Code the concepts that no rule names, by their own codes."""

from notesift.nlp.stages import Concept
from notesift.rules.coding.codebook import Codebook
from notesift.rules.coding.schema import CodeRule, Kind
from notesift.rules.coding.titles import extract_words, parse_title
from notesift.rules.linking import is_general_rule
from notesift.terminology.code_system import ICD9CM, ICD10CM

CONCEPT_RULE_PREFIX = "concept:"
_NON_CONDITION_TYPES = frozenset({"drug", "procedure", "device", "test"})


class ConceptCoder:
    def __init__(self, codebook: Codebook) -> None:
        self._codebook = codebook
        self._rules_by_code = {
            rule.label: rule for rule in reversed(codebook.rules) if is_general_rule(rule) and not rule.at
        }

    def find_rule(self, concept: Concept) -> CodeRule | None:
        """Return a rule that gives the concept's code, or None if it has no billable one."""
        if concept.type in _NON_CONDITION_TYPES or not (code := self._find_code(concept)):
            return None
        if rule := self._rules_by_code.get(code):
            return rule
        kind: Kind = "symptom" if self._codebook.is_symptom(code) else "diagnosis"
        if kind == "diagnosis" and concept.type == "finding":
            kind = "incidental"
        return CodeRule.model_construct(id=CONCEPT_RULE_PREFIX + concept.id, label=code, kind=kind)

    def _find_code(self, concept: Concept) -> str | None:
        hierarchy = self._codebook.hierarchy
        icd9_codes = [concept.icd9] if concept.icd9 else concept.codes.get("ICD9CM", ())
        icd10_codes = concept.codes.get("ICD10CM", ())
        codes, other_codes = (icd9_codes, icd10_codes) if hierarchy.system is ICD9CM else (icd10_codes, icd9_codes)
        if not codes and other_codes:
            codes = self._list_equivalents(other_codes[0], concept.name)
        return next(filter(None, map(self._codebook.titles.find_default_code, codes)), None)

    def _list_equivalents(self, code: str, name: str) -> list[str]:
        """Return the equivalents of a code of the other revision whose titles state no more than it and `name`."""
        hierarchy = self._codebook.hierarchy
        other_system = ICD10CM if hierarchy.system is ICD9CM else ICD9CM
        given = extract_words(f"{name} {other_system.get_title(code) or ''}".lower())
        return [
            entry.code
            for entry in hierarchy.find_equivalents(code)
            if not entry.scenario
            and (title := hierarchy.system.get_title(entry.code))
            and (not entry.approximate or not any(map(given.isdisjoint, parse_title(title).requirements)))
        ]
