"""The is-a graph of a vocabulary's concepts, by concept index."""

import functools
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

Edges = NDArray[np.int32]
"""Shape (2, edge_count). The rows are the child's and the parent's concept index."""


class Hierarchy:
    def __init__(self, edges: Edges, concept_count: int) -> None:
        self._edges, self._concept_count = edges, concept_count
        self.get_parents = _build_adjacency(edges, concept_count)

    @functools.cached_property
    def _get_children(self) -> Callable[[int], list[int]]:
        return _build_adjacency(self._edges[::-1], self._concept_count)

    def find_ancestors(self, concept_index: int) -> list[int]:
        return find_reachable(concept_index, self.get_parents)

    def find_descendants(self, concept_index: int) -> list[int]:
        return find_reachable(concept_index, self._get_children)


def find_reachable[T](origin: T, get_neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """Return the other nodes that are reachable from `origin`, in breadth-first order."""
    queue, visited = [origin], {origin}
    for node in queue:
        for neighbour in get_neighbours(node):
            if neighbour not in visited:
                visited.add(neighbour)
                queue.append(neighbour)
    return queue[1:]


def build_edges(index_by_id: Mapping[str, int], parent_ids: Mapping[str, Iterable[str]]) -> Edges:
    """Link each concept to its nearest ancestors in `index_by_id`."""

    def find_parents(concept_id: str) -> list[int]:
        reachable = find_reachable(
            concept_id, lambda id: parent_ids.get(id, ()) if id == concept_id or id not in index_by_id else ()
        )
        return [index_by_id[id] for id in reachable if id in index_by_id]

    edges = [(index, parent) for id, index in index_by_id.items() if id in parent_ids for parent in find_parents(id)]
    return np.array(edges, np.int32).reshape(-1, 2).T


def _build_adjacency(edges: Edges, node_count: int) -> Callable[[int], list[int]]:
    targets = edges[1, edges[0].argsort(kind="stable")]
    offsets = np.append(0, np.bincount(edges[0], minlength=node_count).cumsum())
    return functools.lru_cache(50_000)(lambda node: targets[offsets.item(node) : offsets.item(node + 1)].tolist())
