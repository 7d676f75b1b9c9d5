"""Adapt spaCy's Docs, models and negspacy to the pipeline's stage protocols."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import spacy
from spacy.tokens import Doc

from notesift.errors import NotesiftError
from notesift.integrations.extensions import read_concept, read_flag_values
from notesift.nlp.stages import AnnotatedText, AssertionTrigger, Entity, FlagValues, SpanBatch

_SPAN_KEY = "notesift_spans"
_NER_BATCH_SIZE = 64


def read_doc(doc: Doc) -> AnnotatedText:
    """Return the text of `doc`, with the sentences, entities and assertion flags that are set on it."""
    text = AnnotatedText(doc.text)
    # A single token is trivially a complete segmentation, although the pipeline may split that token.
    text.has_all_sentences = len(doc) > 1 and doc.has_annotation("SENT_START", require_complete=True)
    text.sentence_starts = [sentence.start_char for sentence in doc.sents] if doc.has_annotation("SENT_START") else []
    text.entities = _read_entities(doc)
    text.entity_flags = [read_flag_values(entity) for entity in doc.ents]
    return text


def _read_entities(doc: Doc) -> list[Entity]:
    return [Entity(span.start_char, span.end_char, span.label_, read_concept(span)) for span in doc.ents]


class SpacyRecognizer:
    """A spaCy or scispaCy model as a `MentionRecognizer`."""

    def __init__(self, model: str) -> None:
        try:
            self._nlp = spacy.load(model)
        except (OSError, ValueError, ImportError, AttributeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise NotesiftError(
                f"--ner {model}: no installed spaCy model or directory has this name. {cause}"
            ) from None
        assigned = {attribute for name in self._nlp.pipe_names for attribute in self._nlp.get_pipe_meta(name).assigns}
        if not assigned & {"doc.ents", "doc.spans"}:
            raise NotesiftError(f"--ner {model}: this model has no component that finds entities.")

    def find_entities(self, texts: Sequence[str]) -> Iterator[list[Entity]]:
        if (length := max(map(len, texts), default=0)) > self._nlp.max_length:
            raise NotesiftError(f"A note has {length:,} characters; with --ner the limit is {self._nlp.max_length:,}.")
        return map(_read_entities, self._nlp.pipe(texts, batch_size=_NER_BATCH_SIZE))


class NegspacyDetector:
    """negspacy as an `AssertionDetector`, with spaCy's English tokenizer and sentencizer and the clinical termset."""

    def __init__(self) -> None:
        # Imported on use: spaCy imports this module whenever it loads its entry points.
        from negspacy.negation import Negex
        from negspacy.termsets import termset

        self._nlp = spacy.blank("en")
        self._sentencizer = self._nlp.add_pipe("sentencizer")
        self._negex = Negex(self._nlp, "negex", termset("en_clinical").get_patterns(), span_keys=[_SPAN_KEY])

    def detect_flags(self, spans: SpanBatch) -> list[FlagValues]:
        """Return `negated` for each span. negspacy does not report its cue, so the trigger is the nearest one."""
        offsets_by_note: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for index, (note_index, start, end, _) in enumerate(spans):
            offsets_by_note[note_index].append((index, start, end))
        results: list[FlagValues] = [{"negated": False}] * len(spans)
        with self._nlp.memory_zone():
            for note_index, offsets in offsets_by_note.items():
                doc = self._sentencizer(self._nlp.tokenizer(spans.texts[note_index]))
                doc.spans[_SPAN_KEY] = [doc.char_span(start, end, alignment_mode="expand") for _, start, end in offsets]  # type: ignore[misc]
                preceding, following, _ = self._negex.process_negations(self._negex(doc))
                cues = [doc[start:end] for _, start, end in preceding + following]
                for (index, _, _), span in zip(offsets, doc.spans[_SPAN_KEY], strict=True):
                    if span._.negex:
                        nearest = min(cues, key=lambda cue: (cue.sent != span.sent, abs(cue.start - span.start)))
                        results[index] = {"negated": AssertionTrigger(nearest.start_char, nearest.end_char, "negspacy")}
        return results
