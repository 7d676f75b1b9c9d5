"""Find a label or a billable code by its name, its title or a clinical synonym."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import islice

from notesift.corpora.columns import normalize_column_name
from notesift.models.base import Model
from notesift.serving.review.database import open_transaction
from notesift.serving.review.store import ReviewStore

MAX_SEARCH_RESULTS = 30
_MAX_ABBREVIATION_LENGTH = 4
_MIN_COMPLETION_LENGTH = 4
_CODE_QUERY = re.compile(r"[a-z]?\d[\da-z.]*", re.IGNORECASE)
_SPECIAL_POPULATION = re.compile(r"pregnan|puerper|partum|childbirth|maternal|newborn|neonat|fetus|fetal|abortion")


class LabelSearch:
    def __init__(self, store: ReviewStore, titles: Mapping[str, str]) -> None:
        self._store, self._titles = store, titles

    def find_labels(self, query: str) -> list[str]:
        """Rank the vocabulary's codes for `query` first, then label prefixes, then the titles that have its words."""
        linked_codes, concept_names = self._link_query(query)
        if not (linked_codes or concept_names):
            linked_codes, _ = self._link_query(self._complete_last_word(query))
        # A known abbreviation is searched by its expansion only: CHF is also in the title of a hemorrhagic fever.
        spellings = (
            concept_names if concept_names and len(query) <= _MAX_ABBREVIATION_LENGTH else [query, *concept_names]
        )
        prefix = normalize_column_name(query)
        phrases = [words for phrase in spellings if (words := re.findall(r"\w+", phrase.casefold()))]
        categories = {code.partition(".")[0] for code in linked_codes}
        run_counts, rule_codes = self._run_counts, set(self._coder.task.labels if self._coder else ())
        ranked = []
        for label, (key, title) in self._index.items():
            if label in linked_codes:
                tier = linked_codes.index(label) - len(linked_codes)
            elif prefix and key.startswith(prefix):
                tier = int(key != prefix)
            elif any(words[0] in title and all(f" {word}" in title for word in words) for words in phrases):
                tier = 2
            else:
                continue
            is_special = bool(_SPECIAL_POPULATION.search(title)) and not _SPECIAL_POPULATION.search(query.casefold())
            is_related = label.partition(".")[0] in categories
            # The coder has rules for the common conditions, and a condition's default code is titled "unspecified".
            rarity = (-run_counts[label], not is_related, label not in rule_codes, "unspecified" not in title)
            ranked.append((tier, is_special, rarity, len(title), label))
        return list(islice(filter(self._store.can_add, (row[-1] for row in sorted(ranked))), MAX_SEARCH_RESULTS))

    def _link_query(self, query: str) -> tuple[list[str], list[str]]:
        """Return the codes of `query` as a diagnosis, from the rule coder and the vocabulary, and its concept names."""
        if not self._store.code_system or _CODE_QUERY.fullmatch(query):
            return [], []
        with self._store.use_pipeline() as pipeline:
            batch = pipeline.parse_texts([f"IMPRESSION: {query}"])
            scores = self._coder.predict(batch)[0].scores if self._coder else {}
            concepts = [mention.concept for mention in batch.note_mentions[0] if len(mention.text) == len(query)]
        codes = list(scores) if len(scores) == 1 else []  # several codes each describe only a part of the query
        codes += [concept.icd9 for concept in concepts if concept.icd9 and self._store.code_system.version == "9"]
        return codes, [concept.name for concept in concepts]

    def _complete_last_word(self, query: str) -> str:
        """Extend a partly typed last word to the most frequent word of the titles that starts with it."""
        head, space, stem = query.casefold().rpartition(" ")
        if len(stem) < _MIN_COMPLETION_LENGTH or stem in self._word_counts:
            return query
        completions = (word for word in self._word_counts if word.startswith(stem))
        return head + space + max(completions, key=self._word_counts.__getitem__, default=stem)

    @cached_property
    def _word_counts(self) -> Counter[str]:
        return Counter(word for _, title in self._index.values() for word in title.split())

    @cached_property
    def _coder(self) -> Model | None:
        task = self._store.task
        return task.rules() if task and task.code_system and task.rules else None

    @cached_property
    def _index(self) -> dict[str, tuple[str, str]]:
        """Each label's normalized name, and the words of its name and title, each preceded by a space."""
        store = self._store
        is_open_ended = store.code_system and not store.metadata.chosen
        labels = store.code_system.load_titles() if store.code_system and is_open_ended else store.metadata.labels
        return {
            label: (
                normalize_column_name(label),
                re.sub(r"[\W_]+", " ", f" {label} {self._titles.get(label, '')}".casefold()),
            )
            for label in labels
        }

    @cached_property
    def _run_counts(self) -> Counter[str]:
        """The number of notes with evidence of each label. Empty in a blind review, where it would be a hint."""
        if self._store.blind:
            return Counter()
        with open_transaction(self._store.path) as connection:
            return Counter(dict(connection.execute("SELECT label, count(*) FROM scores GROUP BY label").fetchall()))
