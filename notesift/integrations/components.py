"""The pipeline's stages and models as spaCy components.

They work from a Doc's text and report in its offsets, so their results do not depend on the tokenizer.
"""

import itertools
import shutil
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
import spacy
from spacy.attrs import IDX, SENT_START
from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc, Span, SpanGroup
from spacy.util import registry

from notesift.corpora.batching import iter_batches
from notesift.errors import NotesiftError
from notesift.integrations import extensions
from notesift.integrations.adapters import read_doc
from notesift.integrations.entities import add_entities, read_entity_offsets
from notesift.nlp.arrays import IntArray, iter_rows
from notesift.nlp.assertion import AssertionChain
from notesift.nlp.cleaning import CleanNotes
from notesift.nlp.concepts import ConceptFinder
from notesift.nlp.edits import EditedText
from notesift.nlp.lexicon import TOKEN
from notesift.nlp.options import PipelineOptions
from notesift.nlp.patterns import FLAGS
from notesift.nlp.phrases import Spans
from notesift.nlp.pipeline import MAX_NOTE_CHARACTERS
from notesift.nlp.rulebook import Rulebook, load_rulebook
from notesift.nlp.sections import SectionFinder
from notesift.nlp.segmentation import Segmentation

if TYPE_CHECKING:
    from notesift.serving.jobs import LabelJob

_texts: WeakKeyDictionary[Doc, str] = WeakKeyDictionary()
_segmentation_cache = threading.local()
"""The most recent batch of Docs and its segmentation, cached for the next component."""


def load(
    *,
    vocab: str | Path | None = None,
    rules: Sequence[str | Path] = (),
    negation: str = "notesift",
    abbreviations: str = "notesift",
    fuzzy: bool = False,
    ner: str | None = None,
    linker: str | None = None,
    assertion: str | None = None,
) -> Language:
    """Build the clinical spaCy pipeline.

    Args:
        vocab: A vocabulary file; the embedded vocabulary if None.
        rules: Files of additional terms, cues and section headers.
        negation: The engine that sets `negated`: notesift or negspacy.
        abbreviations: The detector of abbreviations that a note defines: notesift or scispacy.
        fuzzy: Link misspellings with scispaCy's fuzzy linker.
        ner: A spaCy model's name or directory, or the import path of a `MentionRecognizer`.
        linker: The import path (`package.module:object`) of a `ConceptLinker`.
        assertion: The import path of an `AssertionDetector`.

    Returns:
        A pipeline that sets sentences and sections, and adds the mentions to `doc.ents`.
    """
    nlp = spacy.blank("en", config={"nlp": {"tokenizer": {"@tokenizers": "notesift.Tokenizer.v1"}}})
    nlp.max_length = MAX_NOTE_CHARACTERS
    files = {"rules": [str(path) for path in ([rules] if isinstance(rules, str | Path) else rules)]}
    linking = {"vocab": vocab and str(vocab), "abbreviations": abbreviations, "fuzzy": fuzzy, "ner": ner}
    nlp.add_pipe("notesift_layout", config=files)
    nlp.add_pipe("notesift_concepts", config=files | linking | {"linker": linker})
    nlp.add_pipe("notesift_assertion", config=files | {"negation": negation, "assertion": assertion})
    nlp("")  # Raises for an invalid option or file now, rather than at the first note.
    return nlp


class _TextCachingTokenizer(Tokenizer):  # type: ignore[misc]
    """Caches each Doc's text, because rebuilding it with `doc.text` is slower than running the components."""

    def __call__(self, text: str) -> Doc:
        doc: Doc = super().__call__(text)
        _texts[doc] = text
        return doc


@registry.tokenizers("notesift.Tokenizer.v1")  # type: ignore[untyped-decorator]
def create_tokenizer() -> Callable[[Language], Tokenizer]:
    """Split words, numbers and punctuation. With no special cases or affixes, spaCy's cache does most of the work."""
    return lambda nlp: _TextCachingTokenizer(nlp.vocab, infix_finditer=TOKEN.finditer, max_cache_size=100_000)


class _Component:
    """Rules are read on first use, since `from_disk` may replace the files that the config names."""

    _extension_names: tuple[str, ...]

    def __init__(self, **options: Any) -> None:
        self._options = PipelineOptions(**options)
        extensions.register_extensions(self._extension_names)

    def _annotate_docs(self, docs: list[Doc]) -> None:
        raise NotImplementedError

    def __call__(self, doc: Doc) -> Doc:
        self._process_batch([doc])
        return doc

    def pipe(self, docs: Iterable[Doc], batch_size: int = 1000) -> Iterator[Doc]:
        # No read-ahead, so that every component in a chain forms the same batches and reuses the segmentation.
        remaining_docs = iter(docs)
        for first_doc in remaining_docs:
            window = itertools.chain([first_doc], itertools.islice(remaining_docs, batch_size - 1))
            for batch in iter_batches(window, _get_text):
                self._process_batch(batch)
                yield from batch

    def _process_batch(self, docs: list[Doc]) -> None:
        self._annotate_docs(docs)
        extensions.fill_foreign_extensions(self._extension_names, docs)

    @cached_property
    def _rulebook(self) -> Rulebook:
        return load_rulebook(self._options.rules)

    @cached_property
    def _sections(self) -> tuple[SectionFinder, int]:
        return SectionFinder(self._rulebook.sections), hash(self._rulebook.sections)

    def _get_segmentation(self, docs: list[Doc]) -> tuple[CleanNotes, Segmentation]:
        find_sections, signature = self._sections
        if getattr(_segmentation_cache, "source", None) != (docs, signature):
            notes = CleanNotes(list(map(_get_text, docs)))
            _segmentation_cache.result = notes, Segmentation(notes.tokens, find_sections)
            _segmentation_cache.source = docs, signature
        result: tuple[CleanNotes, Segmentation] = _segmentation_cache.result
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        extensions.register_extensions(self._extension_names)

    def to_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> None:
        """Copy the user's files, so that the saved pipeline is self-contained."""
        saved = self._resolve_saved_options(path)
        path.mkdir(exist_ok=True)
        for source, copy in zip((self._options.vocab, *self._options.rules), (saved.vocab, *saved.rules), strict=True):
            if source and copy and source.resolve() != copy.resolve():
                shutil.copyfile(source, copy)

    def from_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> Self:
        self.__dict__ = self.__getstate__() | {"_options": self._resolve_saved_options(path)}
        return self

    def _resolve_saved_options(self, directory: Path) -> PipelineOptions:
        options = self._options
        rules = tuple(directory / f"rules{index}.toml" for index in range(len(options.rules)))
        return replace(options, vocab=options.vocab and directory / options.vocab.name, rules=rules)


@Language.factory("notesift_layout", default_config={"rules": []}, assigns=["token.is_sent_start", "doc.spans"])
class SegmentationComponent(_Component):
    """Sets sentences, unless a parser has, and `doc.spans["sections"]`."""

    _extension_names = ("section",)

    def __init__(self, nlp: Language, name: str, rules: list[str]) -> None:
        super().__init__(rules=rules)

    def _annotate_docs(self, docs: list[Doc]) -> None:
        notes, segmentation = self._get_segmentation(docs)
        tokens, sentence_starts = segmentation.tokens, segmentation.sentences.start
        bounds = tokens.note[sentence_starts].searchsorted(np.arange(len(docs) + 1))
        for doc_index, doc in enumerate(docs):
            doc.spans[extensions.SECTIONS] = []
            if len(doc) and not doc.has_annotation("DEP"):
                is_sentence_start = np.full(len(doc), -1)
                offsets = tokens.start[sentence_starts[bounds[doc_index] + 1 : bounds[doc_index + 1]]]
                if edited := notes.edited.get(doc_index):
                    offsets = edited.source_ranges[offsets, 0].astype(np.int64)
                is_sentence_start[0] = is_sentence_start[doc.to_array(IDX).searchsorted(offsets, "right") - 1] = 1
                doc.from_array([SENT_START], is_sentence_start.astype(np.uint64))  # type: ignore[arg-type]
        sections = Spans(segmentation.sections.heading.start, segmentation.sections.end)
        for doc_index, start, end, name in zip(
            *segmentation.get_offsets(sections), segmentation.sections.get_names(sections.start), strict=True
        ):
            span = _create_span(docs[doc_index], *notes.map_to_source(doc_index, start, end), label=name)
            docs[doc_index].spans[extensions.SECTIONS].append(span)


_CONCEPT_CONFIG = {"vocab": None, "abbreviations": "notesift", "fuzzy": False, "ner": None, "linker": None}
_ASSERTION_CONFIG = {"negation": "notesift", "assertion": None}


@Language.factory("notesift_concepts", default_config={"rules": [], **_CONCEPT_CONFIG}, assigns=["doc.ents"])
class ConceptComponent(_Component):
    """Adds the mentions that overlap no existing entity to `doc.ents`. `label_` is the type, and `kb_id_` the CUI."""

    _extension_names = (*extensions.CONCEPT_FIELDS, "section")

    def __init__(
        self,
        nlp: Language,
        name: str,
        rules: list[str],
        vocab: str | None,
        abbreviations: str,
        fuzzy: bool,
        ner: str | None,
        linker: str | None,
    ) -> None:
        super().__init__(rules=rules, vocab=vocab, abbreviations=abbreviations, fuzzy=fuzzy, ner=ner, linker=linker)

    @cached_property
    def _concept_finder(self) -> ConceptFinder:
        return ConceptFinder(self._options, self._rulebook)

    def _annotate_docs(self, docs: list[Doc]) -> None:
        notes, segmentation = self._get_segmentation(docs)
        mentions = self._concept_finder.find_mentions(segmentation, {})
        offsets = _map_offsets(notes, segmentation.get_offsets(mentions.spans), EditedText.map_to_source)
        added = add_entities(docs, offsets, mentions.concept, mentions.concepts)
        concept_ids = [concept.id for concept in mentions.concepts]
        concept_fields = [
            {"cui": concept.cui, "name": concept.name, "icd9": concept.icd9, "codes": concept.codes.to_dict()}
            for concept in mentions.concepts
        ]
        doc_attrs: list[dict[str, Any]] = [{} for _ in docs]
        for doc_index, concept_index in iter_rows(offsets[0, added], mentions.concept[added]):
            doc_attrs[doc_index].setdefault(concept_ids[concept_index], concept_fields[concept_index])
        _store_attrs(docs, extensions.CONCEPTS, doc_attrs)


@Language.factory("notesift_assertion", default_config={"rules": [], **_ASSERTION_CONFIG}, requires=["doc.ents"])
class AssertionComponent(_Component):
    """Sets the five flags and their cues on every entity, whichever component added it."""

    _extension_names = (*FLAGS, "cues")

    def __init__(self, nlp: Language, name: str, rules: list[str], negation: str, assertion: str | None) -> None:
        super().__init__(rules=rules, negation=negation, assertion=assertion)

    @cached_property
    def _assertion_chain(self) -> AssertionChain:
        return AssertionChain(self._rulebook, self._options)

    def _annotate_docs(self, docs: list[Doc]) -> None:
        notes, segmentation = self._get_segmentation(docs)
        doc_indices, starts, ends = offsets = read_entity_offsets(docs)
        spans = segmentation.align_spans(*_map_offsets(notes, offsets, EditedText.map_from_source))
        indices = np.flatnonzero(spans.start < spans.end)
        doc_attrs: list[dict[str, Any]] = [{} for _ in docs]
        for index, flags in zip(indices.tolist(), self._assertion_chain(segmentation, spans[indices]), strict=True):
            doc_index = doc_indices[index]
            triggers = doc_attrs[doc_index][extensions.format_offset_key(starts[index], ends[index])] = {}
            for flag, (start, end, rule) in flags.items():
                triggers[flag] = [*notes.map_to_source(doc_index, start, end), rule]
        _store_attrs(docs, extensions.ASSERTION, doc_attrs)


@Language.factory(
    "notesift_classifier",
    default_config={"rules": [], **_CONCEPT_CONFIG, **_ASSERTION_CONFIG},
    assigns=["doc.cats", "doc.spans"],
)
class ClassifierComponent(_Component):
    """Writes a model's scores to `doc.cats`, and its evidence and positive labels to `doc.spans[model name]`."""

    _extension_names = ()

    def __init__(
        self,
        nlp: Language,
        name: str,
        model: str,
        rules: list[str],
        vocab: str | None,
        abbreviations: str,
        fuzzy: bool,
        ner: str | None,
        linker: str | None,
        negation: str,
        assertion: str | None,
    ) -> None:
        concept_options = {"vocab": vocab, "abbreviations": abbreviations, "fuzzy": fuzzy, "ner": ner, "linker": linker}
        super().__init__(rules=rules, negation=negation, assertion=assertion, **concept_options)
        self._model = model

    @cached_property
    def _job(self) -> LabelJob:
        from notesift.serving.job_config import JobConfig

        return cast("LabelJob", JobConfig((self._model,), self._options).load_job())

    def _annotate_docs(self, docs: list[Doc]) -> None:
        [model] = self._job.models
        policy = model.task.policy
        for doc, row in zip(docs, self._job.run_notes([""] * len(docs), list(map(read_doc, docs))), strict=True):
            if "error" in row:
                raise NotesiftError(row["error"])
            labels = row["labels"][model.name]
            doc.cats.update(dict.fromkeys(policy.thresholds, 0.0) | row["scores"][model.name])
            doc.cats.update({label: float(label in labels) for label in policy.derived})
            spans = [
                _create_span(doc, passage["start"], passage["end"], label=label, span_id=passage["rule"])
                for label, passages in row["evidence"][model.name].items()
                for passage in passages
                if passage["start"] < passage["end"]
            ]
            doc.spans[model.name] = SpanGroup(doc, name=model.name, spans=spans, attrs={"labels": labels})

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": self._model}

    def to_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> None:
        """Also copy a model that is a file or directory. The copy keeps its name, which is the model's name."""
        from notesift.training.loading import is_built_in

        super().to_disk(path)
        source, directory = Path(self._model).absolute(), path / "model"
        if source.parent.resolve() == directory.resolve():
            return
        if directory.exists():
            shutil.rmtree(directory)
        if not is_built_in(self._model) and source.exists():
            directory.mkdir()
            source.copy(directory / source.name, preserve_metadata=True)

    def from_disk(self, path: Path, *, exclude: Iterable[str] = ()) -> Self:
        super().from_disk(path)
        if (saved_model := path / "model" / Path(self._model).name).exists():
            self._model = str(saved_model.absolute())
        return self


def _map_offsets(
    notes: CleanNotes, offsets: Sequence[list[int]], map_range: Callable[[EditedText, int, int], tuple[int, int]]
) -> IntArray:
    """Stack the sorted note indices, starts and ends of `offsets`, with `map_range` applied in the edited notes."""
    note_indices, starts, ends = map(list, offsets)
    for note_index, edited in notes.edited.items():
        for index in range(bisect_left(note_indices, note_index), bisect_right(note_indices, note_index)):
            starts[index], ends[index] = map_range(edited, starts[index], ends[index])
    return np.array((note_indices, starts, ends), np.int64)


def _store_attrs(docs: list[Doc], group_name: str, doc_attrs: list[dict[str, Any]]) -> None:
    for doc, attrs in zip(docs, doc_attrs, strict=True):
        doc.spans[group_name] = SpanGroup(doc, attrs=attrs)


def _create_span(doc: Doc, start: int, end: int, **attributes: Any) -> Span:
    return cast(Span, doc.char_span(start, end, alignment_mode="expand", **attributes))


def _get_text(doc: Doc) -> str:
    if (text := _texts.get(doc)) is None:
        text = _texts[doc] = doc.text
    return text
