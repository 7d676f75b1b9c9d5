"""Select the most specific code that a condition's attributes support."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from notesift.nlp.matcher import compile_predicate
from notesift.rules.coding.attributes import AttributeLexicon, Condition
from notesift.rules.coding.quantities import TRIMESTERS, find_trimester
from notesift.rules.coding.schema import CodeRule, SitePath
from notesift.rules.coding.titles import SIDES, TitleMatcher, Words, complete_code, extract_words, parse_title

_CACHE_SIZE = 65536


@dataclass(frozen=True, slots=True)
class _Plan:
    """The attributes that can change one code."""

    words: Words
    reads_side: bool
    side_from_exam: bool
    reads_trimester: bool
    reads_encounter: bool


class CodeSelector:
    def __init__(
        self,
        rules: Sequence[CodeRule],
        titles: TitleMatcher,
        lexicon: AttributeLexicon,
        side_from_exam: tuple[str, ...],
    ) -> None:
        self._titles, self._lexicon, self._side_from_exam = titles, lexicon, side_from_exam
        self._variants = _index_variants(rules)
        self._get_plan = lru_cache(_CACHE_SIZE)(self._build_plan)
        self._select_cached = lru_cache(_CACHE_SIZE)(self._select_by_words)

    def select_codes(self, code: str, condition: Condition) -> tuple[str, ...]:
        """Return the refinement of `code`; several if the condition is on both sides, or in several bones."""
        plan, attributes = self._get_plan(code), condition.attributes
        if not plan.words:
            return (code,)
        words = attributes.read_words(condition)
        if plan.reads_trimester:
            words.update(find_trimester(condition.context.note_text))
        words.discard("subsequent")
        if plan.reads_encounter and attributes.is_subsequent_encounter(condition):
            words.add("subsequent")
        side = attributes.find_side(condition, use_exam=plan.side_from_exam) if plan.reads_side else None
        return self._select_cached(code, plan.words & words, condition.site.path if condition.site else (), side)

    def _build_plan(self, code: str) -> _Plan:
        variants = self._variants.get(code, [])
        codes = {code, *(label for _, label in variants)}
        meanings = {
            meaning
            for variant in codes
            for entry in self._titles.list_possible_entries(variant)
            for meaning in entry.seventh_characters.values()
        }
        words = frozenset().union(
            *(required for required, _ in variants),
            *map(self._titles.get_vocabulary, codes),
            *(parse_title(meaning).words for meaning in meanings),
        )
        self._lexicon.register_words(words)
        return _Plan(
            words,
            not SIDES.isdisjoint(words),
            code.startswith(self._side_from_exam),
            not words.isdisjoint(TRIMESTERS),
            "subsequent" in words,
        )

    def _select_by_words(self, code: str, words: Words, site: SitePath, side: str | None) -> tuple[str, ...]:
        words -= SIDES
        sided_words = words | {side} if side else words
        select_entries = partial(self._titles.select_entries, self._select_variant(code, sided_words))
        site_words = frozenset(site)
        entries = select_entries(sided_words, site_words)
        if side == "bilateral" and entries == select_entries(words, site_words):
            entries = [*select_entries(words | {"left"}, site_words), *select_entries(words | {"right"}, site_words)]
        return tuple(dict.fromkeys(complete_code(entry, words) for entry in entries))

    def _select_variant(self, code: str, words: Words) -> str:
        """Return the code of the rule that refines `code` with the most of `words`, in any order."""
        supported = [(required, label) for required, label in self._variants.get(code, ()) if required <= words]
        current = max((required for required, label in supported if label == code), key=len, default=None)
        better = [(required, label) for required, label in supported if current is not None and required > current]
        return max(better, key=lambda pair: len(pair[0]))[1] if better else code


def _index_variants(rules: Iterable[CodeRule]) -> dict[str, list[tuple[Words, str]]]:
    """For the codes of a rule and of those that refine it, the words that each refining phrase adds, and its code."""
    coded_rules = {rule.id: rule for rule in rules if rule.label and not rule.at}
    families: dict[str, list[tuple[Words, str]]] = {}
    for rule in coded_rules.values():
        if (parent := coded_rules.get(rule.refines or "")) and compile_predicate(rule) is None:
            given = extract_words(" ".join(parent.phrases))
            additions = dict.fromkeys(extract_words(phrase) - given for phrase in rule.phrases)
            family = families.setdefault(parent.label, [(frozenset(), parent.label)])
            family += [(words, rule.label) for words in additions if words]
    return {label: family for family in families.values() for _, label in family} | families
