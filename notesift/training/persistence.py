"""Store trained and tuned models, and look up the notes that a model was trained or tuned on."""

import hashlib
import io
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from notesift.errors import NotesiftError
from notesift.evaluation.splits import compute_text_key
from notesift.llm.model import LLMModel
from notesift.llm.options import TUNED_LLM_FILE, LLMOptions
from notesift.models.base import Model, ModelSpec
from notesift.models.external import ExternalModel
from notesift.nlp.options import PipelineOptions
from notesift.rules.model import RuleModel
from notesift.rules.schema import ENTRY_FILE, list_rule_files
from notesift.training.loading import StoredModel, is_built_in, list_model_names, load_model
from notesift.training.model_directory import (
    SEEN_NOTES_FILE,
    InMemoryModel,
    ModelManifest,
    get_requirements,
    read_files,
    read_manifest,
    write_model_directory,
)

if TYPE_CHECKING:
    from notesift.training.fitting import TrainingResult

Scores = Mapping[str, float]
_HASH_BYTES = 16


@dataclass
class _SeenNotes:
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(_HASH_BYTES))
    notes: dict[bytes, Scores | None] = field(default_factory=dict)
    """By salted hash: the out-of-fold scores of a note that was fitted on, and None for one that was only tuned on."""

    def hash_texts(self, texts: Iterable[str]) -> list[bytes]:
        text_keys = (compute_text_key(text).encode(errors="surrogatepass") for text in texts)
        return [hashlib.blake2b(text, key=self.salt, digest_size=_HASH_BYTES).digest() for text in text_keys]

    def serialize_arrays(self, labels: Sequence[str]) -> bytes:
        """Serialize in hash order, which does not reveal the order of the annotation file."""
        column = {label: index for index, label in enumerate(labels)}
        hashes = sorted(self.notes)
        scores = [self.notes[digest] for digest in hashes]
        cells = [
            (row, column[label], score) for row, values in enumerate(scores) for label, score in (values or {}).items()
        ]
        buffer = io.BytesIO()
        np.savez_compressed(
            buffer,
            salt=np.frombuffer(self.salt, np.uint8),
            hashes=np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, _HASH_BYTES),
            fitted=np.array([values is not None for values in scores], bool),
            scores=np.array(cells, float).reshape(-1, 3),
        )
        return buffer.getvalue()

    @classmethod
    def from_model(cls, model: Model) -> Self:
        model = model.inner if isinstance(model, ExternalModel) else model
        if isinstance(model, InMemoryModel):
            manifest, files = model.manifest, model.files
        elif isinstance(model, StoredModel):
            manifest = read_manifest(model.directory)
            files = read_files(model.directory, manifest, [SEEN_NOTES_FILE])
        else:
            return cls()
        arrays = np.load(io.BytesIO(files[SEEN_NOTES_FILE]), allow_pickle=False)
        scores: list[Any] = [{} if fitted else None for fitted in arrays["fitted"]]
        for row, column, score in arrays["scores"].tolist():
            scores[int(row)][manifest.labels[int(column)]] = score
        return cls(arrays["salt"].tobytes(), dict(zip(map(bytes, arrays["hashes"]), scores, strict=True)))


def mask_seen_texts(model: Model, texts: Sequence[str]) -> list[bool]:
    """Whether the model was trained or tuned on each text, whatever its spacing and case."""
    seen_notes = _SeenNotes.from_model(model)
    return [digest in seen_notes.notes for digest in seen_notes.hash_texts(texts)]


def look_up_oof_scores(model: Model, texts: Sequence[str]) -> list[Scores | None]:
    """For a text that the model was fitted on, its scores from the fold that left it out."""
    seen_notes = _SeenNotes.from_model(model)
    return [seen_notes.notes.get(digest) for digest in seen_notes.hash_texts(texts)]


def build_directory_content(
    result: TrainingResult, texts: Sequence[str], metadata: Mapping[str, Any], options: PipelineOptions
) -> tuple[ModelManifest, dict[str, bytes]]:
    """Return the manifest and files of a model that was trained on `texts`."""
    policy, seen_notes = result.policy, _SeenNotes()
    seen_notes.notes = dict(zip(seen_notes.hash_texts(texts), result.out_of_fold, strict=True))
    manifest = ModelManifest(
        kind="fitted",
        design=result.config,
        labels=tuple(policy.thresholds),
        thresholds=dict(policy.thresholds),
        derived=dict(policy.derived),
        fall_back_to_best=policy.fall_back_to_best,
        needs=get_requirements(options),
        training=dict(metadata),
    )
    return manifest, result.files | {SEEN_NOTES_FILE: seen_notes.serialize_arrays(manifest.labels)}


def save_tuned_model(
    spec: ModelSpec,
    thresholds: Mapping[str, float],
    texts: Sequence[str],
    directory: Path,
    metadata: Mapping[str, Any],
    options: PipelineOptions = PipelineOptions(),
    encoding: str = "utf-8",
    llm: LLMOptions = LLMOptions(),
) -> None:
    """Write a copy of a model, with `thresholds` selected on `texts`, into an existing directory."""
    model = load_model(spec, options, encoding=encoding, llm=llm)
    policy = model.task.policy.add_labels(thresholds if model.task.code_system and isinstance(model, RuleModel) else ())
    thresholds = {label: float(thresholds.get(label, default)) for label, default in policy.thresholds.items()}
    is_file = isinstance(spec, str | Path) and not is_built_in(spec) and Path(spec).is_file()
    inner = model.inner if isinstance(model, ExternalModel) else model
    if isinstance(inner, InMemoryModel):
        manifest, files = inner.manifest, inner.files
    elif isinstance(model, StoredModel):
        manifest = read_manifest(model.directory)
        files = read_files(model.directory, manifest, manifest.files)
    elif isinstance(model, LLMModel):
        manifest = ModelManifest(kind="file", base=TUNED_LLM_FILE, labels=(), thresholds=thresholds)
        files = {TUNED_LLM_FILE: model.serialize_task()}
    elif isinstance(model, RuleModel) and isinstance(spec, str | Path) and not (is_file or is_built_in(spec)):
        manifest = ModelManifest(kind="file", base=ENTRY_FILE, labels=(), thresholds=thresholds)
        files = {path.name: path.read_bytes() for path in list_rule_files(Path(spec))}
    elif not is_file and spec in list_model_names():
        manifest, files = ModelManifest(kind="built-in", base=str(spec), labels=(), thresholds=thresholds), {}
    elif not (is_file and isinstance(spec, str | Path)):
        raise NotesiftError(
            f"A model directory cannot store the model {model.name}, which is an object or an import path. "
            "Register it as a notesift.models entry point, or omit output and set the thresholds in its TaskSpec."
        )
    else:
        manifest = ModelManifest(
            kind="file", base=f"rules{Path(spec).suffix.lower()}", labels=(), thresholds=thresholds
        )
        content = Path(spec).read_bytes()
        is_delimited = manifest.base.endswith((".csv", ".tsv"))
        files = {manifest.base: content.decode(encoding).encode() if is_delimited else content}  # stored as UTF-8
    seen_notes = _SeenNotes.from_model(model)
    seen_notes.notes = dict.fromkeys(seen_notes.hash_texts(texts)) | seen_notes.notes
    changes = {
        "labels": tuple(thresholds),
        "thresholds": thresholds,
        "derived": dict(model.task.policy.derived),
        "fall_back_to_best": model.task.policy.fall_back_to_best,
        "needs": get_requirements(options),
        "tunings": (*manifest.tunings, {"notes": len(texts), **metadata}),
    }
    write_model_directory(
        directory,
        manifest.model_copy(update=changes),
        files | {SEEN_NOTES_FILE: seen_notes.serialize_arrays(list(thresholds))},
    )
