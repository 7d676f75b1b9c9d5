"""The rule file keys that are particular to coding. The packaged files document their values."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, model_validator

from notesift.nlp.patterns import Pattern, Phrases, Regex, StrictModel
from notesift.rules.schema import Rule, RuleFile

Kind = Literal["diagnosis", "symptom", "incidental", "status", "reason", "last_resort", "hidden"]
SitePath = tuple[str, ...]
"""A site followed by its ancestors, up to its region. Empty if no site is mentioned."""


class CodeRule(Rule):
    label: str = ""
    """The code, unless `at` has one for the site. Empty for no code."""
    kind: Kind
    at: dict[str, str] = Field(default_factory=dict)
    """Codes by site id."""
    site_scope: Literal["phrase", "sentence", "exam", "report"] = "phrase"
    """How far from the match to search for its site."""
    refines: str | None = None
    """The id of a less specific rule, whose code this rule supersedes."""
    accident: bool = False
    """A match without assertion flags activates `Relations.after_accident`."""


class Site(Pattern):
    part_of: str | None = None
    region: str | None = None
    """The region in which it causes symptoms, if that differs from `part_of`."""
    joint: bool = False
    means: tuple[str, ...] = ()
    """Earlier sites that its phrases name together."""


class Guidelines(StrictModel):
    """Wording that affects whether a condition is current."""

    past_before: Regex
    past_after: Regex
    ongoing: Regex
    treated: Regex
    planned: Regex
    see_findings: Regex
    not_a_condition: Regex


class Attributes(StrictModel):
    """Wording that selects among the codes of a category."""

    boundary: Phrases
    link: Phrases
    separator: Phrases
    ignored: Phrases
    left: Phrases
    right: Phrases
    bilateral: Phrases
    subsequent: Regex
    initial: Regex
    implied: dict[str, Phrases]


class Combination(StrictModel):
    code: str
    replaces: tuple[str, ...] = Field(min_length=1)
    requires: tuple[str, ...] = ()


class Relations(StrictModel):
    """How the codes of one system affect each other."""

    symptoms: Phrases
    unrefined: Phrases
    followed: Phrases
    side_from_exam: Phrases = ()
    combinations: tuple[Combination, ...]
    history: dict[str, str]
    after_accident: dict[str, str]
    supersedes: dict[str, Phrases]


class CodingFile(RuleFile):
    code_index: ClassVar[int]
    """The index of this system's code in an [ICD-9-CM, ICD-10-CM] pair."""

    rules: tuple[CodeRule, ...] = ()
    sites: tuple[Site, ...] = ()
    guidelines: Guidelines | None = None
    attributes: Attributes | None = None
    relations: Relations | None = None

    @model_validator(mode="before")
    @classmethod
    def _select_codes(cls, content: Mapping[str, Any]) -> Mapping[str, Any]:
        """Replace each pair of codes in `label` and `at` with the code of this system."""
        rules = content.get("rules")
        for rule in rules if isinstance(rules, list) else ():
            if isinstance(rule, dict) and "label" in rule:
                rule["label"] = cls._select_code(rule["label"])
            if isinstance(rule, dict) and isinstance(rule.get("at"), dict):
                rule["at"] = {site: cls._select_code(codes) for site, codes in rule["at"].items()}
        return content

    @classmethod
    def _select_code(cls, codes: object) -> object:
        if isinstance(codes, list) and len(codes) != 2:
            raise ValueError(f"expected one code, or an [ICD-9-CM, ICD-10-CM] pair; got {codes!r}")
        return codes[cls.code_index] if isinstance(codes, list) else codes
