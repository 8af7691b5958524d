"""Counting the filtration slits along the resolved part of the wall's epithelial edge."""

import numpy as np

from gbmcore.imaging.barrier import WallFlag
from gbmcore.morphometry import SampleStatus
from gbmcore.morphometry.chords import CUT_MARGIN_PX, SPACING_NM
from gbmcore.morphometry.curves import find_runs, sample_labels, smooth_line
from gbmcore.statistics.findings import MIN_EFFACED_RUN_NM, FootProcesses
from gbmcore.structures.wall import Wall

MAX_SLIT_DISTANCE_NM = 250.0  # from the edge; a reader may click anywhere between two foot processes
LUMEN_PROBE_NM = 150.0  # beyond the edge
LUMEN_VOTE_LENGTH_NM = (
    1000.0  # this length of the luminal flag weighs as much as one slit in finding the side
)
EDGE_SMOOTHING_SIGMA_NM = 100.0  # a ragged boundary would lengthen the edge
_SLITS_PER_CHUNK = 16


def measure_foot_processes(wall: Wall) -> tuple[FootProcesses, np.ndarray]:
    """Return the totals of `wall`, and the (row, col) of the slits that they count, in order along it."""
    slits, chord_indices, slit_sides = _assign_slits(wall)
    sides = _find_epithelial_sides(wall, chord_indices, slit_sides)
    is_resolved = (
        wall.is_peripheral
        & _select_visible_edges(wall, sides)
        & ~wall.select_flagged(WallFlag.SLITS_UNRESOLVED)
        & (wall.axis.region_status != SampleStatus.OBLIQUE)
    )
    # Two marks on one chord are one slit.
    chord_indices, slit_indices = np.unique(chord_indices, return_index=True)
    is_counted = is_resolved[chord_indices]
    positions_nm = np.cumsum(np.where(is_resolved, _compute_edge_lengths_nm(wall, sides), 0))
    totals = FootProcesses(
        wall_length_nm=wall.sum_length_nm(),
        resolved_length_nm=float(positions_nm[-1]),
        slit_count=int(is_counted.sum()),
        effaced_length_nm=_sum_effaced_length_nm(positions_nm[chord_indices[is_counted]], positions_nm[-1]),
    )
    return totals, slits[slit_indices[is_counted]]


def _assign_slits(wall: Wall) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the slits near an edge, each with the index of its nearest chord and its side of that chord.

    Excluded chords are candidates too, so that a slit on the mesangium never moves to the wall beside it.
    """
    chord_count = len(wall.axis.points)
    edges = np.concatenate([wall.compute_edge_points(1), wall.compute_edge_points(-1)])
    max_distances_px = np.maximum(MAX_SLIT_DISTANCE_NM / wall.band.nm_per_px, wall.axis.widths_px / 2)
    slits = np.asarray(wall.barrier.slits, float).reshape(-1, 2)
    nearest, distances_px = _find_nearest_points(slits, edges, radius=max_distances_px.max())
    is_near = distances_px <= max_distances_px[nearest % chord_count]
    return slits[is_near], nearest[is_near] % chord_count, np.where(nearest[is_near] < chord_count, 1, -1)


def _find_nearest_points(
    queries: np.ndarray, points: np.ndarray, *, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of and the distance to the nearest of `points`, which are exact up to `radius`.

    This sweeps down the rows, because importing SciPy's k-d tree takes longer than a whole measurement.
    """
    point_order, query_order = np.argsort(points[:, 0]), np.argsort(queries[:, 0])
    rows, cols = points[point_order].T.astype(np.float32, order="C")
    nearest, distances = np.zeros(len(queries), int), np.full(len(queries), np.inf)
    for start in range(0, len(queries), _SLITS_PER_CHUNK):
        indices = query_order[start : start + _SLITS_PER_CHUNK]
        chunk = queries[indices].astype(np.float32)
        first, last = np.searchsorted(
            rows, np.array([chunk[0, 0] - radius, chunk[-1, 0] + radius], np.float32)
        )
        if first < last:
            squared = (chunk[:, :1] - rows[first:last]) ** 2 + (chunk[:, 1:] - cols[first:last]) ** 2
            nearest[indices] = point_order[first + squared.argmin(axis=1)]
            distances[indices] = np.sqrt(squared.min(axis=1))
    return nearest, distances


def _find_epithelial_sides(wall: Wall, chord_indices: np.ndarray, slit_sides: np.ndarray) -> np.ndarray:
    """Return per chord 1 if the podocytes lie along its normal, -1 if against it, and 0 if that is unknown.

    A branch has one side throughout, which its slits and the luminal flag decide by vote.
    """
    forward, backward = (
        sample_labels(wall.barrier.flags, wall.compute_edge_points(side, margin_nm=LUMEN_PROBE_NM))
        & np.uint8(WallFlag.LUMINAL_SIDE)
        > 0
        for side in (1, -1)
    )
    votes = (backward.astype(float) - forward) * SPACING_NM / LUMEN_VOTE_LENGTH_NM
    np.add.at(votes, chord_indices, slit_sides)
    return np.sign(np.bincount(wall.axis.loop, votes * wall.is_peripheral))[wall.axis.loop]


def _select_visible_edges(wall: Wall, sides: np.ndarray) -> np.ndarray:
    """Return the chords whose epithelial edge is in the image, even if the frame cuts their other edge."""
    margin_nm = max(2 * CUT_MARGIN_PX * wall.band.nm_per_px, EDGE_SMOOTHING_SIGMA_NM)
    is_inside = sample_labels(wall.band.valid, wall.compute_edge_points(sides, margin_nm=margin_nm))
    return (wall.axis.status != SampleStatus.CUT) | (is_inside & (sides != 0))


def _compute_edge_lengths_nm(wall: Wall, sides: np.ndarray) -> np.ndarray:
    """Return the length of edge at each chord. For side 0 it is the axis's, the mean of both edges."""
    edge = wall.compute_edge_points(sides)
    lengths_nm = np.full(len(edge), SPACING_NM)
    for run in find_runs(wall.axis.loop):
        if run.stop - run.start > 1:
            line = smooth_line(edge[run], EDGE_SMOOTHING_SIGMA_NM / SPACING_NM)
            lengths_nm[run] = np.hypot(*np.gradient(line, axis=0).T) * wall.band.nm_per_px
    return lengths_nm + wall.end_lengths_nm


def _sum_effaced_length_nm(slit_positions_nm: np.ndarray, length_nm: float) -> float:
    """Return the length in slit-free runs of at least MIN_EFFACED_RUN_NM; all of it if there is no slit.

    The resolved stretches are joined end to end in a ring. Otherwise the frame or an unresolved stretch would
    cut a run short, and an effaced wall that is seen in pieces would read as intact.
    """
    if not len(slit_positions_nm):
        return float(length_nm)
    runs_nm = np.diff(slit_positions_nm, append=slit_positions_nm[0] + length_nm)
    return float(runs_nm[runs_nm >= MIN_EFFACED_RUN_NM].sum())
