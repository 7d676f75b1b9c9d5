"""A weight for each feature and label, stored as an ONNX graph and run with onnxruntime."""

import io
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from notesift.nlp.arrays import HashArray
from notesift.training.estimator import Files
from notesift.training.passages import Floats, SparseFeatures, look_up

_MAX_CELLS = 8_000_000


def create_onnx_session(graph: bytes) -> Any:
    """Single-threaded: there is one process per core, and the summation order is then deterministic."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a caller that imported it before ORT_DISABLE_TELEMETRY was set
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def serialize_array(array: ArrayLike) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def serialize_arrays(arrays: Mapping[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_array(content: bytes) -> Any:
    return np.load(io.BytesIO(content), allow_pickle=False)


class Weights:
    def __init__(self, files: Files, name: str = "weights") -> None:
        self.keys: HashArray = read_array(files[f"{name}.npy"])
        self._session = create_onnx_session(files[f"{name}.onnx"])
        self.label_count: int = self._session.get_outputs()[0].shape[1]

    def __call__(self, entries: SparseFeatures, row_count: int) -> Floats:
        """Return scores of shape (row_count, label_count)."""
        column = look_up(self.keys, entries.key)
        selected = np.flatnonzero(column >= 0)
        row, column, value = entries.row[selected].astype(np.int64), column[selected], entries.value[selected]
        # The graph materialises entries * labels cells, so rows are processed in chunks to bound memory.
        cells = np.cumsum(np.bincount(row, minlength=row_count)) * self.label_count
        bounds = [0, *(np.flatnonzero(np.diff(cells // _MAX_CELLS)) + 1).tolist(), row_count]
        scores = np.empty((row_count, self.label_count), np.float32)
        for start, end in pairwise(bounds):
            chunk = slice(None) if len(bounds) == 2 else (row >= start) & (row < end)
            inputs = {"row": row[chunk, None] - start, "column": column[chunk], "value": value[chunk, None]}
            (scores[start:end],) = self._session.run(
                None, inputs | {"shape": np.array([end - start, self.label_count])}
            )
        return scores


def build_weight_files(keys: HashArray, weights: Floats, bias: Floats | None = None, name: str = "weights") -> Files:
    """Serialize sorted `keys` and `weights` of shape (keys, labels). With a `bias`, the graph applies a sigmoid.

    The graph takes sparse entries, whereas a converted scikit-learn model would require a dense matrix.
    """
    from onnx import TensorProto, helper, numpy_helper

    constants = {"weights": weights, "bias": np.zeros(weights.shape[1]) if bias is None else bias}
    inputs: dict[str, tuple[int, list[str | int]]] = {
        "row": (TensorProto.INT64, ["cells", 1]),
        "column": (TensorProto.INT64, ["cells"]),
        "value": (TensorProto.FLOAT, ["cells", 1]),
        "shape": (TensorProto.INT64, [2]),
    }
    nodes = [
        helper.make_node("Gather", ["weights", "column"], ["gathered"]),
        helper.make_node("Mul", ["gathered", "value"], ["terms"]),
        helper.make_node("Expand", ["bias", "shape"], ["start"]),
        helper.make_node("ScatterND", ["start", "row", "terms"], ["sums"], reduction="add"),
        helper.make_node("Identity" if bias is None else "Sigmoid", ["sums"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(input_name, *signature) for input_name, signature in inputs.items()],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["rows", weights.shape[1]])],
        [numpy_helper.from_array(np.asarray(array, np.float32), constant) for constant, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return {f"{name}.onnx": model.SerializeToString(), f"{name}.npy": serialize_array(keys)}
