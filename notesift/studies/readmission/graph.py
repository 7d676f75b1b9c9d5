"""The procedure graph: a tree of the paths that start with each procedure, and its scores."""

import numpy as np
import pandas as pd
from scipy.special import xlogy

ARROW = " > "
NO_PROCEDURE = "none"
ANY_PROCEDURE = "any"
"""The name of the group of all patients, as opposed to those of one first procedure."""


def build_procedure_graph(steps: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Return the nodes and each patient's terminal node, from chronological rows of `patient` and `procedure`.

    A node has its `parent` (-1 at a root), `first` and own `procedure`, `path`, `depth`, `patients`, those `ending`
    there, its `probability` given its parent, and its `score`.
    """
    patients, patient_ids = pd.factorize(steps["patient"])
    current_nodes = np.full(len(patient_ids), -1)
    levels, node_count = [], 0
    for depth, rows in steps.groupby(steps.groupby(patients).cumcount().to_numpy()).indices.items():
        edges = pd.DataFrame({"parent": current_nodes[patients[rows]], "procedure": steps["procedure"].array[rows]})
        edge_groups = edges.groupby(["parent", "procedure"], observed=True)
        current_nodes[patients[rows]] = node_count + edge_groups.ngroup()
        levels.append(edge_groups.size().rename("patients").reset_index().assign(depth=depth))
        node_count += len(levels[-1])
    nodes = pd.concat(levels, ignore_index=True).astype({"procedure": str})

    parents, procedures, sizes = (nodes[column].tolist() for column in ("parent", "procedure", "patients"))
    paths: list[str] = []
    for parent, procedure in zip(parents, procedures, strict=True):
        paths.append(procedure if parent < 0 else paths[parent] + ARROW + procedure)
    probability = [
        size / (len(patient_ids) if parent < 0 else sizes[parent]) for size, parent in zip(sizes, parents, strict=True)
    ]
    scores = [0.0] * len(nodes)
    for node in reversed(range(len(nodes))):
        if parents[node] >= 0:
            scores[parents[node]] += probability[node] * (1 + scores[node])
    nodes = nodes.assign(path=paths, first=[path.partition(ARROW)[0] for path in paths])
    nodes = nodes.assign(ending=np.bincount(current_nodes, minlength=len(nodes)), probability=probability, score=scores)
    return nodes.rename_axis("node"), pd.Series(current_nodes, patient_ids)


def build_path_table(nodes: pd.DataFrame) -> pd.DataFrame:
    """Each whole `path`, with its `length` in admissions and its `probability` given its `first` procedure."""
    ends = nodes[nodes["ending"] > 0]
    table = ends[["first", "path"]].assign(length=ends["depth"] + 1, patients=ends["ending"])
    table["probability"] = table["patients"] / table.groupby("first")["patients"].transform("sum")
    return table.sort_values(["patients", "path"], ascending=[False, True], ignore_index=True)


def summarize_first_procedures(nodes: pd.DataFrame) -> pd.DataFrame:
    """For each first procedure: its patients, distinct paths, their lengths and entropy, and its score."""
    roots, paths = nodes[nodes["parent"] < 0].set_index("procedure"), build_path_table(nodes).groupby("first")
    table = roots[["patients"]].assign(paths=paths.size(), mean_length=1 + roots["score"])
    table = table.assign(
        longest=paths["length"].max(), entropy=paths["patients"].agg(compute_entropy), score=roots["score"]
    )
    return table.reset_index().sort_values("patients", ascending=False, kind="stable", ignore_index=True)


def compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Compute Shannon entropy in bits over the last axis; 0 if all counts are 0."""
    counts = np.asarray(counts, float)
    total = counts.sum(axis=-1)
    return np.asarray(np.abs(xlogy(total, total) - xlogy(counts, counts).sum(axis=-1)) / total.clip(1) / np.log(2))[()]
