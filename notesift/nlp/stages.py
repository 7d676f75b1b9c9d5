"""The protocols of the replaceable pipeline stages, and the types that they exchange."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from notesift.corpora.schema import CODE_SYSTEMS as CODE_SYSTEMS

if TYPE_CHECKING:
    from notesift.nlp.patterns import Flag
    from notesift.nlp.phrases import Spans
    from notesift.nlp.segmentation import Segmentation


class Codes(Mapping[str, tuple[str, ...]]):
    """An immutable, hashable mapping from a code system to a concept's codes. A system with no code has no key.

    >>> Codes({"MSH": ["D005334"], "RXNORM": [], "HPO": ["HP:0001945"]})
    Codes({'HPO': ('HP:0001945',), 'MSH': ('D005334',)})
    """

    __slots__ = ("_codes",)

    def __init__(self, codes_by_system: Mapping[str, Iterable[str]]) -> None:
        if unknown_systems := codes_by_system.keys() - CODE_SYSTEMS:
            raise ValueError(f"A code system must be one of {', '.join(CODE_SYSTEMS)}; got {min(unknown_systems)!r}.")
        self._codes = {
            system: codes for system in CODE_SYSTEMS if (codes := tuple(dict.fromkeys(codes_by_system.get(system, ()))))
        }

    def __getitem__(self, system: str) -> tuple[str, ...]:
        return self._codes[system]

    def __iter__(self) -> Iterator[str]:
        return iter(self._codes)

    def __len__(self) -> int:
        return len(self._codes)

    def __hash__(self) -> int:
        return hash(tuple(self._codes.values()))

    def __repr__(self) -> str:
        return f"Codes({self._codes})"

    def to_dict(self) -> dict[str, list[str]]:
        return {system: list(codes) for system, codes in self._codes.items()}


class Concept(NamedTuple):
    """What a mention refers to. Rules and trained models identify a concept by `id`."""

    id: str
    cui: str | None
    name: str
    type: str
    icd9: str | None
    codes: Codes = Codes({})
    ancestors: tuple[str, ...] = ()
    """The ids of the broader concepts, nearest first. A drug product's ingredients are among them."""


class AssertionTrigger(NamedTuple):
    """The cue or heading that set a flag: its offsets in the note, and its rule's id."""

    start: int
    end: int
    rule: str


type FlagValues = Mapping[Flag, AssertionTrigger | bool]
"""A trigger or True sets a flag and False clears it. An omitted flag is unchanged."""


class Entity(NamedTuple):
    """A recognized span, as code point offsets into its note."""

    start: int
    end: int
    label: str
    concept: Concept | None = None
    """Set if the entity is already linked."""


class TextSpan(NamedTuple):
    """The characters `texts[note_index][start:end]` of a batch."""

    note_index: int
    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class SpanBatch:
    """Spans in a batch of notes. Iteration yields a `TextSpan` for each; the built-in stages read the arrays."""

    segmentation: Segmentation
    token_spans: Spans

    @property
    def texts(self) -> Sequence[str]:
        return self.segmentation.tokens.texts

    def __len__(self) -> int:
        return len(self.token_spans)

    def __iter__(self) -> Iterator[TextSpan]:
        for note_index, start, end in zip(*self.segmentation.get_offsets(self.token_spans), strict=True):
            yield TextSpan(note_index, start, end, self.texts[note_index][start:end])


class MentionRecognizer(Protocol):
    """The stage for `PipelineOptions.ner`."""

    def find_entities(self, texts: Sequence[str]) -> Iterable[Iterable[Entity]]:
        """Return the entities of each of `texts`."""
        ...


class ConceptLinker(Protocol):
    """The stage for `PipelineOptions.linker`."""

    def link_spans(self, spans: SpanBatch) -> Iterable[Concept | None]:
        """Return the concept of each of `spans`, or None to keep its current concept."""
        ...


class AssertionDetector(Protocol):
    """The stage for `PipelineOptions.assertion`."""

    def detect_flags(self, spans: SpanBatch) -> Iterable[FlagValues]:
        """Return the flag values of each of `spans`, which are mentions or rule matches and may overlap."""
        ...


class AnnotatedText(str):
    """A note's text with upstream annotations. As a `str`, it passes unchanged through batching and worker code."""

    sentence_starts: Sequence[int]
    """The offsets of the provided sentence starts."""
    has_all_sentences: bool
    """If True, `sentence_starts` replace the built-in boundaries; otherwise they add to them."""
    entities: Sequence[Entity]
    entity_flags: Sequence[FlagValues]
    """Parallel to `entities`."""

    @classmethod
    def select_from(cls, texts: Sequence[str]) -> dict[int, Self]:
        """Return the annotated items of `texts`, by index."""
        return {index: text for index, text in enumerate(texts) if isinstance(text, cls)}
