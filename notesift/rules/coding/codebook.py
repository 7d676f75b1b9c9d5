"""One code system's rules, indexed: its codes, and the relations between them."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal

from notesift.rules.coding.attributes import AttributeLexicon
from notesift.rules.coding.schema import CodingFile, SitePath
from notesift.rules.coding.selection import CodeSelector
from notesift.rules.coding.titles import TitleMatcher
from notesift.rules.schema import check_references
from notesift.terminology.hierarchy import Hierarchy

Exclusion = Literal["always", "unless_lower", "if_higher"]
"""When a code displaces another, by its score relative to the other's."""
_CACHE_SIZE = 65536


class Codebook:
    def __init__(self, file: CodingFile, hierarchy: Hierarchy) -> None:
        if file.guidelines is None or file.attributes is None or file.relations is None:
            raise ValueError("the [guidelines], [attributes] and [relations] tables are required")
        _validate_rules(file)
        self.rules, self.sites = file.rules, file.sites
        self.guidelines, self.relations = file.guidelines, file.relations
        self.hierarchy, self.titles = (
            hierarchy,
            TitleMatcher(hierarchy, file.relations.unrefined, file.relations.symptoms),
        )
        relations, system = file.relations, hierarchy.system
        codes = {code for rule in self.rules for code in (rule.label, *rule.at.values())}
        codes.update(relations.history.values(), relations.after_accident.values())
        codes.update(combination.code for combination in relations.combinations)
        self.codes = sorted(codes - {""})
        """The codes that the rule files name. A prediction can also hold their refinements, and concepts' codes."""
        for code in self.codes:
            if not system.is_billable(code) or system.format_code(code) != code:
                raise ValueError(f"{code!r} is not a dotted, billable {system.name} diagnosis code")
        self.combinations = [
            (entry.code, [part.split() for part in entry.replaces], [part.split() for part in entry.requires])
            for entry in relations.combinations
        ]
        self.find_combinations = lru_cache(_CACHE_SIZE)(self._list_combinations)
        self._joints = frozenset(site.id for site in self.sites if site.joint)
        self.lexicon = AttributeLexicon(file.attributes)
        self.select_codes = CodeSelector(self.rules, self.titles, self.lexicon, relations.side_from_exam).select_codes
        self.get_history_code = lru_cache(_CACHE_SIZE)(self._find_history_code)
        self.get_injury_code = lru_cache(_CACHE_SIZE)(self._find_injury_code)
        self.get_title = lru_cache(_CACHE_SIZE)(system.get_title)
        self._get_explained_prefixes = lru_cache(_CACHE_SIZE)(self._list_explained_prefixes)
        self.get_exclusion = lru_cache(_CACHE_SIZE)(self._find_exclusion)

    def _find_history_code(self, code: str) -> str:
        """Return the code of the condition once it has ended: `code` if it is chronic, or "" if there is none."""
        return next(find_by_prefix(code, self.relations.history), code)

    def _find_injury_code(self, code: str) -> str | None:
        """Return the code of the condition if an accident caused it, or None if that changes nothing."""
        return next(find_by_prefix(code, self.relations.after_accident), None)

    def is_symptom(self, code: str) -> bool:
        return code.startswith(self.relations.symptoms)

    def is_related_site(self, site: SitePath, other: SitePath) -> bool:
        """Whether a condition at one site may explain a symptom at the other. An empty path matches any."""
        if not site or not other:
            return True
        return site[-1] == other[-1] and len(self._joints.intersection(site + other)) < 2

    def _list_combinations(self, code: str) -> list[int]:
        """Return the indices of the combinations that can replace `code`, directly or after an earlier one has."""
        prefixes, indices = set(list_prefixes(code)), []
        for index, (combined_code, replaced_parts, _) in enumerate(self.combinations):
            if not all(map(prefixes.isdisjoint, replaced_parts)):
                indices.append(index)
                prefixes.update(list_prefixes(combined_code))
        return indices

    def select_superseded(self, code: str, others: Iterable[str]) -> list[str]:
        """Return the `others` that `code` explains, or that are its history code. They must be at related sites."""
        history_code, explained = self.get_history_code(code), self._get_explained_prefixes(code)
        if history_code == code and not explained:
            return []
        return [
            other
            for other in others
            if (
                other == history_code
                or (not explained.isdisjoint(list_prefixes(other)) and not self._is_listed(other, code))
            )
            and other != code
        ]

    def _is_listed(self, code: str, other: str) -> bool:
        return not self._get_explained_prefixes(code).isdisjoint(list_prefixes(other))

    def _list_explained_prefixes(self, code: str) -> frozenset[str]:
        return frozenset().union(*find_by_prefix(code, self.relations.supersedes))

    def _find_exclusion(self, code: str, other: str) -> Exclusion | None:
        """Return when `code` displaces `other`, or None if it never does."""
        if code == other or self.titles.is_less_specific(code, other):
            return None
        if self.titles.is_less_specific(other, code):
            return "always"
        # An Excludes1 note refers the reader from its own code to the one that it lists.
        is_listed = self.hierarchy.has_excludes1(other, code)
        if not (is_listed or self.hierarchy.has_excludes1(code, other)):
            return None
        if self.is_symptom(code) != self.is_symptom(other):
            return "always" if self.is_symptom(other) else None
        return "unless_lower" if is_listed else "if_higher"


@lru_cache(_CACHE_SIZE)
def list_prefixes(code: str) -> frozenset[str]:
    """Return the prefixes of `code`. `?` stands for any second character: S?2."""
    return frozenset(_iter_prefixes(code))


def _iter_prefixes(code: str) -> Iterator[str]:
    forms = code, f"{code[:1]}?{code[2:]}"
    return (form[:length] for length in range(len(code), 0, -1) for form in forms)


def find_by_prefix[V](code: str, table: Mapping[str, V]) -> Iterator[V]:
    """Yield the values of the keys that are prefixes of `code`, longest key first."""
    return (table[prefix] for prefix in _iter_prefixes(code) if prefix in table)


def _validate_rules(file: CodingFile) -> None:
    if file.score_caps or any("score" in rule.model_fields_set for rule in file.rules):
        raise ValueError("the coding guidelines assign the scores, so score and score_caps are not allowed")
    site_ids: set[str] = set()
    for site in file.sites:
        if site.part_of and site.part_of not in site_ids:
            raise ValueError(f"site {site.id!r}: part_of must be an earlier site; got {site.part_of!r}")
        check_references(f"site {site.id!r}: means", site.means, site_ids)
        site_ids.add(site.id)
    check_references("at", (site for rule in file.rules for site in rule.at), site_ids)
    rule_ids = {rule.id for rule in file.rules}
    check_references("refines", (rule.refines for rule in file.rules if rule.refines), rule_ids)
    for rule in file.rules:
        if not ("label" in rule.model_fields_set or rule.at or rule.kind == "hidden"):
            raise ValueError(f"rule {rule.id!r} requires label or at")
