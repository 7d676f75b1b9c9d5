"""Sentence embeddings, from an ONNX encoder and its tokenizer."""

import copy
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from notesift.errors import NotesiftError, import_extra
from notesift.nlp.arrays import IntArray
from notesift.nlp.segmentation import normalize_text
from notesift.training.estimator import Files
from notesift.training.passages import Floats, Passages, rank_in_group
from notesift.training.weights import create_onnx_session

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
GRAPH, TOKENIZER = "encoder/model.onnx", "encoder/tokenizer.json"
POOLING = "encoder/pooling.json"
"""The list of pooling modes. Without this file, as in format version 1, the mode is mean."""
_MAX_TIMEOUT_SECONDS = 86_400
_HUB_GRAPH = "onnx/model_quantized.onnx"
_MAX_SUBWORD_TOKENS = 128
_WINDOW_WORD_COUNT, _MAX_WINDOWS = 90, 3
_MAX_FINDING_PASSAGES = 8
_POOLERS: dict[str, Callable[[Floats], Floats]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states: np.average(states, axis=0, weights=np.arange(1, len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
_MODE_BY_FLAG = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean", "weightedmean_tokens": "weightedmean"}


class Encoder:
    def __init__(self, files: Files) -> None:
        tokenizers = import_extra("tokenizers", "encoder")
        self.files = {name: files[name] for name in (GRAPH, TOKENIZER, POOLING) if name in files}
        self._cache: dict[str, Floats] | None = None
        try:
            self._poolers = [_POOLERS[mode] for mode in json.loads(files.get(POOLING, b'["mean"]'))]
            tokenizer = tokenizers.Tokenizer.from_str(files[TOKENIZER].decode())
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_MAX_SUBWORD_TOKENS)
            self._tokenizer, self._session = tokenizer.compile(), create_onnx_session(files[GRAPH])
            self._inputs = [node.name for node in self._session.get_inputs()]
            self.dimension_count = len(self._embed_text("trial"))
        except Exception as error:  # Neither library has a specific exception type for an invalid file.
            raise NotesiftError(f"The encoder cannot be run: {' '.join(str(error).split())[:200]}") from None

    def copy_with_cache(self) -> Self:
        """Return an encoder that shares the session, and embeds each distinct text once."""
        encoder = copy.copy(self)
        encoder._cache = {}
        return encoder

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Return unit vectors of shape (texts, dimensions)."""
        vectors, texts = {} if self._cache is None else self._cache, list(map(normalize_text, texts))
        vectors |= {text: self._embed_text(text) for text in set(texts) if text not in vectors}
        return np.array([vectors[text] for text in texts], np.float32).reshape(len(texts), self.dimension_count)

    def embed_notes(self, texts: Sequence[str]) -> Floats:
        """Return each text's normalised mean embedding, over up to `_MAX_WINDOWS` evenly spaced windows."""
        sums = np.zeros((len(texts), self.dimension_count), np.float32)
        for row, words in enumerate(map(str.split, texts)):
            window_count = min(max(round(len(words) / _WINDOW_WORD_COUNT), 1), _MAX_WINDOWS)
            starts = np.arange(window_count) * len(words) // window_count
            sums[row] = self([" ".join(words[start : start + _MAX_SUBWORD_TOKENS]) for start in starts]).sum(axis=0)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    def embed_findings(self, passages: Passages) -> tuple[IntArray, Floats]:
        """Return the notes that affirm a concept, and the normalised mean embedding of their passages that do."""
        rows = np.flatnonzero(passages.has_affirmed_concept)
        # Keep the last passages, which are a report's impression.
        rows = rows[rank_in_group(passages.note[rows], rows.astype(float)) < _MAX_FINDING_PASSAGES]
        notes, first_rows = np.unique(passages.note[rows], return_index=True)
        sums = np.add.reduceat(self(passages.get_texts(rows)), first_rows)
        return notes, sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _embed_text(self, text: str) -> Floats:
        # No batching: dynamic quantisation scales by the whole input, so a vector would depend on its batch.
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {name: inputs[name] for name in self._inputs})[0]
        vector = np.concatenate([pool(states.reshape(-1, states.shape[-1])) for pool in self._poolers])
        return np.asarray(vector / np.linalg.norm(vector), np.float32)


def load_encoder_files(directory: str | Path | None = None) -> Files:
    """Read the encoder in `directory`, or else the default encoder, which is downloaded once."""
    if directory is None:
        return {GRAPH: _download_file(_HUB_GRAPH), TOKENIZER: _download_file("tokenizer.json")}
    candidates = {GRAPH: ("model.onnx", _HUB_GRAPH, "onnx/model.onnx", GRAPH), TOKENIZER: ("tokenizer.json", TOKENIZER)}
    files = {}
    for name, relative_paths in candidates.items():
        paths = [
            Path(directory, relative_path)
            for relative_path in relative_paths
            if Path(directory, relative_path).is_file()
        ]
        if not paths:
            raise NotesiftError(f"{directory} is not an encoder directory: it has no {relative_paths[0]}.")
        files[name] = paths[0].read_bytes()
    if Path(directory, POOLING).is_file():
        files[POOLING] = Path(directory, POOLING).read_bytes()
    elif config_paths := sorted(Path(directory).glob("*_Pooling/config.json")):
        files[POOLING] = json.dumps(_read_pooling_modes(config_paths[0])).encode()
    return files


def _read_pooling_modes(config_path: Path) -> list[str]:
    """The modes of a sentence-transformers config, which has `pooling_mode` or a `pooling_mode_*` flag for each."""
    try:
        config = json.loads(config_path.read_bytes())
    except ValueError:
        config = None
    if not isinstance(config, dict):
        raise NotesiftError(f"{config_path} is not a JSON object. Download it again.")
    prefix = "pooling_mode_"
    flags = [name.removeprefix(prefix) for name, enabled in config.items() if name.startswith(prefix) and enabled]
    configured = config.get("pooling_mode") or [_MODE_BY_FLAG.get(flag, flag) for flag in flags]
    modes = list(map(str, configured if isinstance(configured, list) else [configured]))
    if not modes or not _POOLERS.keys() >= set(modes):
        raise NotesiftError(f"{config_path} has the pooling modes {modes}. Supported modes: {', '.join(_POOLERS)}.")
    return modes


def _download_file(name: str) -> bytes:
    hub, settings = (import_extra(module, "encoder") for module in ("huggingface_hub", "huggingface_hub.constants"))
    # The HTTP client passes this timeout to epoll, which overflows above 24 days.
    vars(settings)["HF_HUB_ETAG_TIMEOUT"] = min(settings.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        cached = hub.try_to_load_from_cache(DEFAULT_ENCODER, name)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(DEFAULT_ENCODER, name)).read_bytes()
    except Exception as error:  # huggingface_hub propagates the exceptions of its HTTP client.
        raise NotesiftError(
            f"{DEFAULT_ENCODER} could not be downloaded ({type(error).__name__}). On a machine with a network, run "
            f"'hf download {DEFAULT_ENCODER} tokenizer.json {_HUB_GRAPH} --local-dir minilm', "
            "copy the directory here, and add --encoder minilm."
        ) from None
