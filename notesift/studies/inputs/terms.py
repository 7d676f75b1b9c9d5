"""The concepts or labels that a user's terms refer to."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from notesift.corpora.columns import split_option_values
from notesift.corpora.mentions import parse_codes
from notesift.corpora.schema import CODE_SYSTEMS
from notesift.errors import NotesiftError
from notesift.nlp.options import PipelineOptions
from notesift.serving.job_config import JobConfig
from notesift.terminology.thesaurus import CUI

_MAX_RELATED_CONCEPTS = 5


def parse_alternatives(values: str | Iterable[str]) -> dict[str, list[str]]:
    """Split each of `values` at commas. Example: "flu,h1n1" gives {"flu, h1n1": ["flu", "h1n1"]}."""
    return {
        ", ".join(terms): terms
        for terms in map(split_option_values, [values] if isinstance(values, str) else values)
        if terms
    }


def _parse_code_term(term: str) -> tuple[str, str] | None:
    """Return the system and code of a term such as C0021400, RXNORM:11289 or HP:0001945, or None."""
    term = term.upper()
    prefix, _, code = term.partition(":")
    if CUI.fullmatch(term):
        return "cui", term
    if code and prefix in ("HP", "MONDO"):
        return prefix.replace("HP", "HPO"), f"{prefix}:{code.removeprefix(f'{prefix}:')}"
    return (prefix, code) if code and prefix in CODE_SYSTEMS else None


class TermResolver:
    """A term is a code, a word of the vocabulary (which brings its synonyms), or else is matched as it is written."""

    def __init__(self, terms: Sequence[str], options: PipelineOptions, *, include_descendants: bool = False) -> None:
        self._options = options
        self._codes = {term: code for term in terms if (code := _parse_code_term(term))}
        words = [term for term in dict.fromkeys(terms) if term not in self._codes]
        # The pipeline knows the terms of rule files, and the vocabulary those that need a context.
        pipeline = JobConfig(options=options).load_cached().pipeline
        vocabulary = pipeline.find_concepts.vocabulary
        self._concepts = {term: vocabulary.find_by_code(*code) for term, code in self._codes.items()}
        batch = pipeline.parse_texts(words)
        for term, text, mentions in zip(words, batch.texts, batch.note_mentions if words else (), strict=True):
            concept = next((mention.concept for mention in mentions if mention.text == text), None)
            concept = concept or pipeline.find_concepts.look_up(term)
            self._concepts[term] = [concept] if concept else []
        self.unknown = [term for term in words if not self._concepts[term]]
        self._descendants = {
            term: [descendant for concept in concepts for descendant in vocabulary.find_descendants(concept.id)]
            for term, concepts in self._concepts.items()
            if include_descendants
        }

    @contextmanager
    def include_unknown_terms(self) -> Iterator[PipelineOptions]:
        """Options under which the pipeline also finds the unknown terms."""
        if not self.unknown:
            yield self._options
            return
        entries = []
        for index, term in enumerate(self.unknown):
            if re.search(r"[(){}|?*\\]", term) or not term.isprintable():
                raise NotesiftError(f"The term {term!r} must be plain words. For patterns, add a term with --rules.")
            quoted = json.dumps(term, ensure_ascii=False)
            entries.append(f'[[terms]]\nid = "study.{index}"\nname = {quoted}\nphrases = [{quoted}]\n')
        with TemporaryDirectory() as directory:
            path = Path(directory, "terms.toml")
            path.write_text("".join(entries), encoding="utf-8")
            yield replace(self._options, rules=(*self._options.rules, path))

    def match_concepts(self, concepts: pd.DataFrame) -> dict[str, list[int]]:
        """For each term, its rows in a table of `name`, `cui` and `codes`."""
        names = concepts["name"].str.lower()
        row_codes = list(map(parse_codes, concepts["codes"])) if self._codes else []
        rows_by_term = {}
        for term, resolved in self._concepts.items():
            selected = self._descendants.get(term, []) + resolved
            is_match = names.isin([concept.name.lower() for concept in selected] or [term.lower()])
            is_match |= concepts["cui"].isin([concept.cui for concept in selected if concept.cui])
            if term in self._codes:
                system, code = self._codes[term]
                has_code = pd.Series([code in codes.get(system, ()) for codes in row_codes], concepts.index, bool)
                is_match |= concepts["cui"] == code if system == "cui" else has_code
                if system != "cui" and not (resolved or is_match.any()):
                    raise NotesiftError(f"No concept has the {system} code {code}. 'notesift vocab show' gives codes.")
            rows_by_term[term] = concepts.index[is_match].tolist()
        return rows_by_term

    def get_warnings(self) -> list[str]:
        synonyms = [
            f"{term} is {concepts[0].name}"
            for term, concepts in self._concepts.items()
            if concepts and term not in self._codes and term.lower() != concepts[0].name.lower()
        ]
        remarks = [f"With their synonyms: {'; '.join(synonyms)}."] if synonyms else []
        remarks += [f"{term} has no descendants." for term, concepts in self._descendants.items() if not concepts]
        return remarks + [f"{term} is not in the vocabulary, and is matched as written." for term in self.unknown]


def describe_selected_concepts(concepts: pd.DataFrame, concepts_by_term: Mapping[str, list[int]]) -> list[str]:
    """List the concepts of each term that selects several, so that the selection can be checked."""
    names_by_term = {term: sorted(set(concepts["name"][indices])) for term, indices in concepts_by_term.items()}
    return [f"{term} includes: {'; '.join(names)}." for term, names in names_by_term.items() if len(names) > 1]


def match_label_terms(terms: Sequence[str], labels: Sequence[tuple[str, str]]) -> dict[str, list[int]]:
    """For each term, the indices of the (model, label) pairs that it refers to, as `LIM` or `goc_LIM`."""
    names = [(label.lower(), f"{model}_{label}".lower()) for model, label in labels]
    concepts_by_term = {term: [index for index, name in enumerate(names) if term.lower() in name] for term in terms}
    if absent := [term for term, indices in concepts_by_term.items() if not indices]:
        examples = ", ".join(label for _, label in labels[:30])
        raise NotesiftError(f"No note has the label {absent[0]}. The labels include {examples}.")
    return concepts_by_term


def describe_related_concepts(
    concepts: pd.DataFrame, mentions: pd.DataFrame, concepts_by_term: Mapping[str, list[int]]
) -> list[str]:
    """Warn of concepts that contain a term but are not counted, such as aspiration pneumonia for pneumonia."""
    selected_concepts = [concept for indices in concepts_by_term.values() for concept in indices]
    if not concepts_by_term:
        return []
    pattern = rf"(?i)\b(?:{'|'.join(map(re.escape, [*concepts_by_term, *concepts['name'][selected_concepts]]))})\b"
    related = concepts.index[concepts["name"].astype(object).str.contains(pattern)].difference(selected_concepts)
    notes = (
        mentions[mentions["concept"].isin(related)].groupby("concept")["note"].nunique().nlargest(_MAX_RELATED_CONCEPTS)
    )
    formatted = ", ".join(f"{concepts['name'][concept]} ({count:,})" for concept, count in notes.items())
    return [f"Other concepts, not counted unless you name them, with their notes: {formatted}."] if formatted else []
