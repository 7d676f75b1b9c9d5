"""The schema and loader of the pipeline's rules: terms, section headers, assertion cues and scope terminators."""

import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from notesift.errors import NotesiftError
from notesift.nlp.patterns import RESOURCES, Flag, Pattern, PhraseEntry, Phrases, StrictModel, read_rules
from notesift.nlp.term import Term

# In order of precedence. Negation is last: it ends with negspacy's termset, which the other files partly override.
_PACKAGED_FILES = ("sections", "stops", "uncertainty", "time", "family", "exposure", "negation")

Certainty = Literal["probable", "either", "possible", "query"]
OrderField = Literal["admitting_diagnosis", "condition", "question"]


class SectionHeader(PhraseEntry):
    """The headings of the section `id`."""

    flags: tuple[Flag, ...] = ()
    """Assertion flags assigned to every span in the section."""
    brief: bool = False
    """The section ends with its first paragraph."""
    subsections: Phrases = ()
    """Unknown headings that do not end the section."""
    order_field: OrderField | None = None
    """The section is this field of the imaging order that is printed above a radiology report."""


class Cue(Pattern):
    """A phrase that assigns assertion flags to spans in its scope.

    A cue without flags is a pseudo-cue: it suppresses the cues that it contains.
    """

    flags: tuple[Flag, ...] = ()
    clears: tuple[Flag, ...] = ()
    """Flags to remove if the section or an earlier cue assigned them."""
    unless: frozenset[Flag] = frozenset()
    """The cue skips spans that already have one of these flags."""
    direction: Literal["forward", "backward", "both", "across"] = "forward"
    """`across` selects the spans that start inside the phrase, after its first token, and end beyond it."""
    reach: PositiveInt = 60
    """The window size in tokens. The scope also ends at the sentence boundary."""
    until: tuple[str, ...] = ("clause",)
    """The kinds of scope terminator that end its scope."""
    starts_after: tuple[str, ...] = ()
    """A forward scope starts after the first scope terminator of one of these kinds."""
    leads_lists: bool = False
    """If the cue's line introduces a list, the scope includes the list."""
    certainty: Certainty = "possible"
    """The grade of the `uncertain` flag that it assigns."""
    resolved: bool = False
    """The `historical` flag that it assigns means that the condition has ended."""


class ScopeTerminator(Pattern):
    """A phrase that ends the scope of a cue."""

    kind: str = "clause"


class Rulebook(StrictModel):
    terms: tuple[Term, ...] = ()
    sections: tuple[SectionHeader, ...] = ()
    cues: tuple[Cue, ...] = ()
    stops: tuple[ScopeTerminator, ...] = ()
    remove: frozenset[str] = frozenset()
    """The ids of packaged sections, cues and stops to exclude."""

    def index_cues(self) -> dict[str, Cue]:
        """Map the id of each cue that assigns flags to the cue. Those that share an id have the same grades."""
        return {cue.id: cue for cue in self.cues if cue.flags}

    def check_sections(self, pattern: Pattern) -> None:
        section_ids = {header.id for header in self.sections}
        if unknown := pattern.sections - section_ids:
            raise NotesiftError(
                f"Rule {pattern.id}: no section {min(unknown)!r}. Use {', '.join(sorted(section_ids))}."
            )


def load_rulebook(paths: Sequence[Path] = ()) -> Rulebook:
    """Merge the user rule files in `paths` with the packaged rules. On the same span, user rules take precedence."""
    user_rulebooks = list(map(_read_user_rulebook, paths))
    packaged_rulebooks = _load_packaged_rulebooks()
    removed_ids = frozenset().union(*(book.remove for book in user_rulebooks))
    packaged_ids = {entry.id for book in packaged_rulebooks for entry in (*book.sections, *book.cues, *book.stops)}
    if unknown := removed_ids - packaged_ids:
        raise NotesiftError(f"Cannot remove {min(unknown)!r}: no packaged section, cue or stop has that id.")
    rulebook = Rulebook.model_validate(
        {
            kind: [entry for book in user_rulebooks for entry in getattr(book, kind)]
            + [entry for book in packaged_rulebooks for entry in getattr(book, kind) if entry.id not in removed_ids]
            for kind in ("terms", "sections", "cues", "stops")
        }
    )
    _validate_rulebook(rulebook, {stop.kind for book in (*user_rulebooks, *packaged_rulebooks) for stop in book.stops})
    return rulebook


def _read_user_rulebook(path: Path) -> Rulebook:
    try:
        return read_rules(path, Rulebook)
    except NotesiftError, OSError:
        if not _is_model_path(path):
            raise
    raise NotesiftError(f"{path} is a model: use --model {path}. --rules adds terms, cues and section headers.")


def _is_model_path(path: Path) -> bool:
    """Whether `path` is a directory, a keyword table, or a rule file with the keys of a model."""
    if path.is_dir() or (path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".xlsx")):
        return True
    try:
        return not {"rules", "labels", "task"}.isdisjoint(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError, ValueError:
        return False


@functools.cache
def _load_packaged_rulebooks() -> tuple[Rulebook, ...]:
    return tuple(read_rules(RESOURCES / f"{name}.toml", Rulebook) for name in _PACKAGED_FILES)


def _validate_rulebook(rulebook: Rulebook, terminator_kinds: set[str]) -> None:
    """Reject entries that could never match."""
    for entry in (*rulebook.sections, *rulebook.cues, *rulebook.stops):
        if not entry.phrases:
            raise NotesiftError(f"The rule {entry.id} has no phrases.")
    for pattern in (*rulebook.terms, *rulebook.cues, *rulebook.stops):
        rulebook.check_sections(pattern)
    cues_by_id = rulebook.index_cues()
    for cue in rulebook.cues:
        if cue.certainty != "possible" and "uncertain" not in cue.flags:
            raise NotesiftError(f"Cue {cue.id}: certainty requires 'uncertain' in flags.")
        if cue.resolved and "historical" not in cue.flags:
            raise NotesiftError(f"Cue {cue.id}: resolved requires 'historical' in flags.")
        if cue.flags and (cue.certainty, cue.resolved) != (cues_by_id[cue.id].certainty, cues_by_id[cue.id].resolved):
            raise NotesiftError(
                f"Cue {cue.id}: another cue with this id has a different certainty or resolved. Use another id."
            )
        if unknown := frozenset(cue.until + cue.starts_after) - terminator_kinds:
            raise NotesiftError(
                f"Cue {cue.id}: no stop is of kind {min(unknown)!r}. Use {', '.join(sorted(terminator_kinds))}."
            )
