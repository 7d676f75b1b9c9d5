"""The options that change the pipeline's results."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, get_args

from notesift.errors import IMPORT_PATH, NotesiftError, import_object
from notesift.nlp.stages import AssertionDetector, ConceptLinker, MentionRecognizer

_STAGE_METHODS = {"ner": "find_entities", "linker": "link_spans", "assertion": "detect_flags"}


@dataclass(frozen=True, slots=True)
class PipelineOptions:
    """The pipeline's configuration. A stage is an object, or its import path as `package.module:object`."""

    vocab: Path | None = None
    """A vocabulary from `notesift vocab build`, which replaces the embedded one."""
    rules: tuple[Path, ...] = ()
    """Files of additional terms, cues and section headers."""
    negation: Literal["notesift", "negspacy"] = "notesift"
    """The engine that sets `negated`."""
    abbreviations: Literal["notesift", "scispacy"] = "notesift"
    """The detector of abbreviations that a note defines."""
    fuzzy: bool = False
    """Link misspellings with scispaCy's fuzzy linker."""
    # Stage objects need not be hashable.
    ner: str | MentionRecognizer | None = field(default=None, hash=False)
    """A stage, or a spaCy or scispaCy model's name or directory, whose entities add to the dictionary's mentions."""
    linker: str | ConceptLinker | None = field(default=None, hash=False)
    """A stage whose concepts override the dictionary's."""
    assertion: str | AssertionDetector | None = field(default=None, hash=False)
    """A stage whose flags override the built-in ones."""

    def __post_init__(self) -> None:
        rules = [self.rules] if isinstance(self.rules, str | Path) else self.rules
        object.__setattr__(self, "rules", tuple(map(Path, rules)))
        object.__setattr__(self, "vocab", Path(self.vocab) if self.vocab else None)
        if isinstance(self.ner, PathLike):
            object.__setattr__(self, "ner", str(self.ner))
        for option in ("negation", "abbreviations"):
            value, choices = getattr(self, option), get_args(PipelineOptions.__annotations__[option])
            if value not in choices:
                raise NotesiftError(f"{option} must be {' or '.join(choices)}; got {value!r}.")

    def to_dict(self) -> dict[str, Any]:
        """Return the options for a run record or manifest. A stage object is represented by its class."""
        values = {option.name: getattr(self, option.name) for option in fields(self)}
        for option in _STAGE_METHODS:
            if not isinstance(stage := values[option], str | None):
                values[option] = f"{type(stage).__module__}:{type(stage).__qualname__}"
        return values

    def load_stage(self, option: str) -> Any:
        """Return the stage object for `option` (ner, linker or assertion), or None if the option is not set."""
        stage, method = getattr(self, option), _STAGE_METHODS[option]
        if stage is None or stage == "":
            return None
        if isinstance(stage, str):
            if IMPORT_PATH.fullmatch(stage):
                stage = import_object(stage, f"--{option} {stage}")
            elif option == "ner":
                return load_spacy_adapter("SpacyRecognizer", stage)
            else:
                raise NotesiftError(f"{option} must be an object or package.module:object; got {stage!r}.")
        if isinstance(stage, type):
            stage = stage()
        if not callable(getattr(stage, method, None)):
            raise NotesiftError(f"{option} must have a method {method}; got an object of type {type(stage).__name__}.")
        return stage


def load_spacy_adapter(class_name: str, *arguments: str) -> Any:
    """Instantiate a spaCy-based stage. It is resolved by name so that the default pipeline never imports spaCy."""
    return resolve_name(f"notesift.integrations.adapters:{class_name}")(*arguments)


def collect_stage_results[T](option: str, results: Iterable[T], expected_count: int) -> list[T]:
    """Return the results of the stage for `option` as a list, after checking that there is one for each input."""
    if len(collected := list(results)) != expected_count:
        raise NotesiftError(
            f"{option}: {_STAGE_METHODS[option]} returned {len(collected)} results for {expected_count} inputs."
        )
    return collected
