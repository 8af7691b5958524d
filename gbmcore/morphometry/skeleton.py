"""The medial axis of a mask as ordered branches, without spurs."""

from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np

MAX_SPUR_WIDTHS = 2.0  # in widths of its junction; a shorter dead end is a boundary artifact
MAX_THIN_SPUR_NM = 1500.0  # the limit for a dead end that is under half as wide as its junction

_Graph = dict[int, list[int]]


@dataclass(frozen=True)
class Branch:
    """Ordered skeleton pixels from one endpoint or junction to the next, or around a closed loop."""

    points: np.ndarray
    radii_px: np.ndarray
    at_junction: tuple[bool, bool]
    is_closed: bool


def skeletonize_mask(inside: np.ndarray) -> np.ndarray:
    """Thin `inside` by Guo and Hall's algorithm A1 (CACM 32:359).

    The result equals that of `skimage.morphology.thin`, which is over ten times slower: this visits only the
    neighbors of the pixels removed last.
    """
    image = np.pad(inside, 1).view(np.uint8)
    flat, offsets = image.ravel(), _get_neighbor_offsets(image.shape[1])
    candidates = np.flatnonzero(image > cv2.erode(image, np.ones((3, 3), np.uint8)))
    previous, subiteration = candidates, 0
    while len(candidates):
        codes = sum(flat[candidates + offset] << bit for bit, offset in enumerate(offsets))
        removed = candidates[_REMOVAL_TABLE[subiteration][codes]]
        flat[removed] = 0
        affected = (removed + offsets[:, None]).ravel()
        affected = affected[flat[affected].view(bool)]
        # A pixel is tested in both subiterations after each change in its neighborhood.
        candidates = np.sort(np.concatenate([affected, previous[flat[previous].view(bool)]]))
        candidates = candidates[np.diff(candidates, prepend=-1) > 0]
        previous, subiteration = affected, 1 - subiteration
    return image[1:-1, 1:-1].view(bool)


def trace_branches(
    skeleton: np.ndarray, radii_px: np.ndarray, *, prune_at_nm_per_px: float | None
) -> list[Branch]:
    """Split `skeleton` at its junctions, after pruning its spurs unless `prune_at_nm_per_px` is None."""
    stride = skeleton.shape[1] + 2
    graph = _build_graph(np.pad(skeleton, 1))

    def create_branch(path: list[int]) -> Branch:
        rows, cols = np.divmod(np.array(path) - stride - 1, stride)
        junctions = (len(graph[path[0]]) > 2, len(graph[path[-1]]) > 2)
        is_closed = path[0] == path[-1] and not junctions[0]
        return Branch(np.column_stack([rows, cols]).astype(float), radii_px[rows, cols], junctions, is_closed)

    while True:
        paths = _trace_paths(graph)
        branches = [create_branch(path) for path in paths]
        if prune_at_nm_per_px is None or not _prune_spurs(
            graph, paths, branches, MAX_THIN_SPUR_NM / prune_at_nm_per_px
        ):
            return branches


def _get_neighbor_offsets(stride: int) -> np.ndarray:
    """Return the flat offsets of the eight neighbors, clockwise from north."""
    return np.array([-stride, 1 - stride, 1, stride + 1, stride, stride - 1, -1, -stride - 1])


def _build_removal_table() -> np.ndarray:
    """Return whether a pixel is removable, indexed by subiteration and 8-bit neighborhood code."""
    n, ne, e, se, s, sw, w, nw = (np.arange(256) >> np.arange(8)[:, None]) & 1
    crossings = (~n & (ne | e)) + (~e & (se | s)) + (~s & (sw | w)) + (~w & (nw | n))
    pairs = np.minimum((nw | n) + (ne | e) + (se | s) + (sw | w), (n | ne) + (e | se) + (s | sw) + (w | nw))
    is_simple = (crossings == 1) & (pairs >= 2) & (pairs <= 3)
    return np.array([is_simple & ((n | ne | ~se) & e == 0), is_simple & ((s | sw | ~nw) & w == 0)])


_REMOVAL_TABLE = _build_removal_table()


def _build_graph(padded: np.ndarray) -> _Graph:
    flat, offsets = padded.ravel(), _get_neighbor_offsets(padded.shape[1])
    nodes = np.flatnonzero(flat)
    is_linked = flat[nodes + offsets[:, None]]
    # A diagonal link beside two orthogonal ones would make every corner a junction.
    is_linked[1::2] &= ~(is_linked[::2] | np.roll(is_linked[::2], -1, axis=0))
    node_indices, directions = np.nonzero(is_linked.T)
    graph: _Graph = defaultdict(list)
    for node, neighbor in zip(
        nodes[node_indices].tolist(), (nodes[node_indices] + offsets[directions]).tolist(), strict=True
    ):
        graph[node].append(neighbor)
    return graph


def _trace_paths(graph: _Graph) -> list[list[int]]:
    paths = []
    visited: set[int] = set()

    def trace_path(start: int, node: int) -> None:
        path = [start, node]
        while node != start and len(neighbors := graph[node]) == 2:
            node = neighbors[0] if neighbors[0] != path[-2] else neighbors[1]
            path.append(node)
        visited.update(path[1:-1])
        paths.append(path)

    for start, neighbors in graph.items():
        if len(neighbors) != 2:
            for node in neighbors:
                if node not in visited and (len(graph[node]) == 2 or start < node):
                    trace_path(start, node)
    for start, neighbors in graph.items():  # the remaining nodes form closed loops
        if len(neighbors) == 2 and start not in visited:
            trace_path(start, neighbors[0])
    return paths


def _prune_spurs(
    graph: _Graph, paths: list[list[int]], branches: list[Branch], max_thin_spur_px: float
) -> bool:
    """Remove spurs from `graph`, shortest first, and return whether there were any.

    Each junction keeps two branches, so that repeated pruning does not shorten a band.
    """
    has_pruned = False
    for path, branch in sorted(zip(paths, branches, strict=True), key=lambda pair: len(pair[0])):
        if sum(branch.at_junction) != 1:
            continue
        outward = slice(None, None, 1 if branch.at_junction[0] else -1)
        path, radii = path[outward], branch.radii_px[outward]
        length = np.hypot(*np.diff(branch.points, axis=0).T).sum()
        is_spur = length < MAX_SPUR_WIDTHS * 2 * radii[0] or (
            length < max_thin_spur_px and np.median(radii) < radii[0] / 2
        )
        if is_spur and len(graph[path[0]]) > 2:
            graph[path[0]].remove(path[1])
            for node in path[1:]:
                del graph[node]
            has_pruned = True
    return has_pruned
