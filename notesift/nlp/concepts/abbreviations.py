"""Abbreviations that a note defines, as in "pulmonary embolism (PE)", apply to the rest of that note."""

import bisect
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from notesift.nlp import lexicon as lex
from notesift.nlp.arrays import expand_ranges
from notesift.nlp.concepts.concept import NO_CONCEPT, Links, load_common_words, to_links
from notesift.nlp.concepts.rule_terms import is_uppercase_sentence
from notesift.nlp.concepts.vocabulary import Vocabulary, compute_stems
from notesift.nlp.phrases import PhraseTable, Spans
from notesift.nlp.segmentation import Segmentation, SpanContext
from notesift.nlp.tokens import hash_token

_BRACKET, _COLON = hash_token("("), hash_token(":")
_SHORT = r"[^\W\d_][\w-]{1,9}"
_SHORT_INSIDE = re.compile(rf"\( ?({_SHORT}) ?[);,]")
_SHORT_BEFORE = re.compile(rf"(?<![\w-])({_SHORT}) ?\Z")
_LONG_INSIDE = re.compile(r"\(([^()\[\];,:]{5,100})\)")
_WORD = re.compile(r"[^\W_]+(?:['\u2019]s)?")
_CLAUSE_END = re.compile(r"(?s).*[,;:()\[\]]")


class AbbreviationDefinition(NamedTuple):
    note: int
    short: str
    short_start: int
    long_start: int
    long_end: int


def find_opening_brackets(segmentation: Segmentation) -> list[SpanContext]:
    """Return the opening brackets that are adjacent to a capitalized token."""
    tokens = segmentation.tokens
    token_indices = np.flatnonzero(tokens.lower == _BRACKET)
    token_indices = token_indices[~tokens.is_last_in_note(token_indices)]
    token_indices = token_indices[
        (tokens.has_flags(lex.UPPER | lex.TITLE, token_indices + 1) | tokens.has_flags(lex.UPPER, token_indices - 1))
        & ~segmentation.is_sentence_start[token_indices]
    ]
    return segmentation.build_contexts(Spans(token_indices, token_indices + 1)) if len(token_indices) else []


def find_definitions(segmentation: Segmentation) -> list[AbbreviationDefinition]:
    """The algorithm of Schwartz and Hearst (2003): the short form's letters are a subsequence of the long form."""
    definitions = []
    for context in find_opening_brackets(segmentation):
        text, start = context.note_text, context.passage_start
        if (short := _SHORT_INSIDE.match(text, context.start)) and _is_short_form(short[1]):
            clause = _CLAUSE_END.match(text, start, context.start)
            words = list(_WORD.finditer(text, clause.end() if clause else start, context.start))[-len(short[1]) - 2 :]
            if long := next(
                (word for word in reversed(words) if _is_long_form_of(text[word.start() : context.start], short[1])),
                None,
            ):
                definitions.append(
                    AbbreviationDefinition(context.note, short[1], short.start(1), long.start(), words[-1].end())
                )
        elif long := _LONG_INSIDE.match(text, context.start, context.passage_end):
            short = _SHORT_BEFORE.search(text, max(start, context.start - 11), context.start)
            if short and _is_short_form(short[1]) and _is_long_form_of(long[1], short[1]):
                definitions.append(AbbreviationDefinition(context.note, short[1], short.start(1), *long.span(1)))
    return definitions


def _is_short_form(word: str) -> bool:
    return sum(map(str.isupper, word)) > 1


def _is_long_form_of(long: str, short: str) -> bool:
    """Whether `short` is a subsequence of `long` with the same first letter, and omits at most one initial."""
    words, short_letters = (
        _WORD.findall(lex.normalize_characters(long)),
        re.sub(r"\W", "", lex.normalize_characters(short.removesuffix("s"))),
    )
    if not words or words[0][0] != short_letters[0] or _is_function_word(words[0]) or len(long) <= len(short) + 2:
        return False
    letters = iter("".join(words))
    omitted_initial_count = sum(word[0] not in short_letters and not _is_function_word(word) for word in words)
    return omitted_initial_count <= 1 and all(letter in letters for letter in short_letters)


def _is_function_word(word: str) -> bool:
    return bool(lex.compute_token_flags(word, word) & lex.NON_FINAL)


def link_short_forms(
    segmentation: Segmentation, definitions: list[AbbreviationDefinition], links: Links, vocabulary: Vocabulary
) -> Links:
    """Return a link for each use of a short form from its definition onward. `links` must not overlap."""
    definitions_by_short_form: dict[tuple[int, str], list[tuple[int, int]]] = defaultdict(list)
    for definition, concept_index in zip(
        definitions, _resolve_definition_concepts(segmentation, definitions, links, vocabulary), strict=True
    ):
        definitions_by_short_form[definition.note, definition.short.removesuffix("s")].append(
            (definition.short_start, concept_index)
        )
    forms = {tuple(lex.split_words(short + plural)) for _, short in definitions_by_short_form for plural in ("", "s")}
    notes = np.unique([note for note, _ in definitions_by_short_form])
    candidate_indices = expand_ranges(
        segmentation.tokens.note.searchsorted(notes), segmentation.tokens.note.searchsorted(notes, "right")
    )
    spans, _ = PhraseTable.from_phrases((form, 0) for form in forms).find_matches(
        segmentation.tokens.lower, segmentation.is_sentence_start, candidate_indices
    )
    is_heading = (segmentation.tokens.lower.take(spans.end, mode="clip") == _COLON) & ~segmentation.is_sentence_start[
        spans.end
    ]
    rows = []
    for context in segmentation.build_contexts(spans[~is_heading]):
        history = definitions_by_short_form.get((context.note, context.text.removesuffix("s")), [])
        if latest := bisect.bisect(history, context.start, key=lambda entry: entry[0]):
            start, concept_index = history[latest - 1]
            if (
                start == context.start
                or context.text.lower() not in load_common_words()
                or not is_uppercase_sentence(context)
            ):
                rows.append((context.token_start, context.token_end, concept_index))
    return to_links(rows)


def _resolve_definition_concepts(
    segmentation: Segmentation, definitions: list[AbbreviationDefinition], links: Links, vocabulary: Vocabulary
) -> list[int]:
    """Prefer the long form's concept, then the short form's if its name is similar, then that of the last words."""
    long_forms = [segmentation.tokens.texts[d.note][d.long_start : d.long_end] for d in definitions]
    spans = segmentation.align_spans(*np.array([(d.note, d.long_start, d.long_end) for d in definitions]).T)
    link_by_end = {
        end: (start, concept_index) for start, end, concept_index in links[:, np.isin(links[1], spans.end)].T.tolist()
    }
    term_concepts = vocabulary.look_up(long_forms + [definition.short for definition in definitions])
    concept_indices = []
    for index, (long, token_start, token_end) in enumerate(
        zip(long_forms, spans.start.tolist(), spans.end.tolist(), strict=True)
    ):
        long_form_concept, short_form_concept = term_concepts[index], term_concepts[len(long_forms) + index]
        start, suffix_concept = link_by_end.get(token_end, (token_end, NO_CONCEPT))
        if start == token_start or (long_form_concept is None and start < token_start):
            concept_indices.append(suffix_concept)
        elif long_form_concept is not None:
            concept_indices.append(long_form_concept)
        elif short_form_concept is not None and _is_approximate_name(long, vocabulary.concept(short_form_concept).name):
            concept_indices.append(short_form_concept)
        else:
            concept_indices.append(suffix_concept if _is_long_form_of(long, definitions[index].short) else NO_CONCEPT)
    return concept_indices


def _is_approximate_name(long: str, name: str) -> bool:
    prefixes = [{word[:5] for word in compute_stems(phrase)} for phrase in (long, name)]
    return 2 * len(prefixes[0] & prefixes[1]) > len(prefixes[1])
