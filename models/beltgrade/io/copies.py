"""Finding the pictures that are copies of each other: flipped, turned, resized or recompressed.

Each picture is averaged down to a square thumbnail. A k-d tree offers the likeliest partners, by
measures that no flip or turn changes, and each pair is then compared cell by cell.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.io.photos import Photo

SIDE = 24  # cells of a thumbnail
_UNIT = 256  # steps of a thumbnail in one grey level
_ORIENTATIONS = 8
_FREQUENCIES = 6  # each way; the tree reads these
_NEIGHBOURS = 12
_REACH = 0.25  # in the tree, where every picture's measures have length 1
# Two copies differ by at most these shares of their detail: on average, and in any one cell.
_MEAN_SHARE, _CELL_SHARE = 0.3, 1.2
_MOST_LEVELS = 16  # nor does any cell differ by more than this
_MOST_OFFSET = 3  # grey levels by which saving may brighten or darken a picture
_LEAST_DETAIL = 0.3  # grey levels; a picture with less is plain
# Two lone objects can be alike by chance, so detail in only a few cells counts for less.
_LEAST_BUSY_CELLS, _SPARSE_SHARE = 12, 0.1
_STILL_SCENE = 6  # partners of one size and orientation


class CopyFinder:
    """Takes each photo's thumbnail when it is first read, by whatever reads it."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._photos = photos
        self._thumbnails = np.zeros((len(photos), SIDE, SIDE), np.uint16)
        self._sizes_px = np.zeros(len(photos), np.int64)  # 0 until it has been read
        for row, photo in enumerate(photos):
            photo.on_read = partial(self._note, row)

    def pairs(self) -> list[tuple[int, int]]:
        """Rows that are copies of each other. Photos that nothing has read yet are read now."""
        from beltgrade.features.extractor import try_images

        unread = [p for p, size in zip(self._photos, self._sizes_px, strict=True) if not size]
        for _ in try_images(len, unread, "Looking for copies") if unread else ():
            pass  # a damaged picture is reported by the work that needs it
        rows = np.flatnonzero(self._sizes_px)
        if len(rows) < 2:
            return []
        found = copy_pairs(self._thumbnails[rows], self._sizes_px[rows])
        return [(one, other) for one, other in rows[found].tolist()]

    def _note(self, row: int, pixels: Pixels) -> None:
        if not self._sizes_px[row]:
            self._thumbnails[row] = thumbnail(pixels)
            self._sizes_px[row] = pixels.shape[0] * pixels.shape[1]


def thumbnail(pixels: Pixels) -> Integers:
    """The mean brightness of each cell. It is exact, so a flipped picture gives a flipped one."""
    cells = np.empty((SIDE, SIDE), np.uint16)
    _average(np.ascontiguousarray(pixels).reshape(len(pixels), -1), pixels.shape[1], cells)
    return cells


def copy_pairs(thumbnails: Integers, sizes_px: Integers) -> Integers:
    """Pairs of rows, shaped (n, 2): enough to connect each picture with all of its copies."""
    from scipy.spatial import KDTree

    count = len(thumbnails)
    keys, details = np.empty(count, np.int64), np.empty(count, np.float32)
    _survey(
        thumbnails, np.random.default_rng(0).integers(1 << 36, size=(SIDE, SIDE)), keys, details
    )
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    exact = np.column_stack([firsts[kinds], np.arange(count)])
    exact = exact[exact[:, 0] != exact[:, 1]]
    # Frames of plain belt are alike without being copies, so they must match exactly.
    rows = firsts[details[firsts] > 0]
    if len(rows) < 2:
        return np.asarray(exact)
    measures = np.concatenate([_measures(thumbnails[some]) for some in _chunks(rows)])
    near = KDTree(measures).query(measures, _NEIGHBOURS + 1, eps=3, distance_upper_bound=_REACH)[1]
    own, places = np.nonzero((near < len(rows)) & (near != np.arange(len(rows))[:, None]))
    pairs = np.column_stack([rows[own], rows[near[own, places]]])
    turns = np.empty(len(pairs), np.int64)
    _compare(thumbnails, details, pairs, turns)
    pairs, turns = pairs[turns >= 0], turns[turns >= 0]
    # Nobody saves one picture in that many qualities: it is a camera that looks at a still scene.
    ways = np.column_stack([pairs[:, 0], turns, sizes_px[pairs[:, 1]]])
    ways, partners = np.unique(ways, axis=0, return_counts=True)
    still = np.isin(pairs, ways[partners >= _STILL_SCENE, 0]).any(axis=1)
    return np.concatenate([exact, pairs[~still]])


def joined_groups(
    groups: Sequence[str], copies: Iterable[Sequence[int]], stated: Collection[str] = ()
) -> list[str]:
    """Each row's group, once those of copies are one. A `stated` group keeps its name."""
    joined: dict[str, str] = {}

    def root(group: str) -> str:
        while group in joined:
            joined[group] = joined.get(joined[group], joined[group])
            group = joined[group]
        return group

    for one, other in copies:
        roots = {root(groups[one]), root(groups[other])}
        if len(roots) > 1:
            kept, gone = sorted(roots, key=lambda group: (group not in stated, group))
            joined[gone] = kept
    return list(map(root, groups))


def _chunks(rows: Integers) -> list[Integers]:
    return np.array_split(rows, 1 + len(rows) // 2000)


def _measures(thumbnails: Integers) -> Floats:
    """The sizes of the coarse cosine terms. A flip changes their signs, and a turn swaps pairs."""
    orders = np.arange(_FREQUENCIES)
    waves = np.cos(np.pi * np.outer(orders, np.arange(SIDE) + 0.5) / SIDE).astype(np.float32)
    terms = np.abs(waves @ thumbnails.astype(np.float32) @ waves.T) * np.add.outer(orders, orders)
    down, across = np.triu_indices(_FREQUENCIES)
    measures = (terms[:, down, across] + terms[:, across, down])[:, 1:]
    return np.asarray(measures / (np.linalg.norm(measures, axis=1, keepdims=True) + 1e-6))


@kernel(reads("uint8", 2), "int64", writes("uint16", 2))
def _average(rows: Pixels, width: int, cells: Integers) -> None:
    """A pixel counts for each cell by how much of it lies there. `rows` may interleave RGB."""
    height, sums = len(rows), np.empty(rows.shape[1], np.uint32)
    for down in range(SIDE):
        sums[:] = 0
        for y in range(down * height // SIDE, ((down + 1) * height - 1) // SIDE + 1):
            share, row = np.uint32(_overlap(y, down, height)), rows[y]
            for x in range(len(row)):
                sums[x] += share * np.uint32(row[x])
        for across in range(SIDE):
            total = 0
            for x in range(across * width // SIDE, ((across + 1) * width - 1) // SIDE + 1):
                if len(sums) == width:
                    value = _UNIT * int(sums[x])
                else:  # JPEG's own weights, since it keeps this brightness better than the colours
                    value = 77 * int(sums[3 * x]) + 150 * int(sums[3 * x + 1])
                    value += 29 * int(sums[3 * x + 2])
                total += _overlap(x, across, width) * value
            cells[down, across] = total / (height * width)


@inline
def _overlap(pixel: int, cell: int, length: int) -> int:
    return min((pixel + 1) * SIDE, (cell + 1) * length) - max(pixel * SIDE, cell * length)


@inline
def _turned(cells: Integers, turn: int, y: int, x: int) -> int:
    y, x = SIDE - 1 - y if turn & 1 else y, SIDE - 1 - x if turn & 2 else x
    return int(cells[x, y] if turn & 4 else cells[y, x])


@kernel(reads("uint16", 3), reads("int64", 2), writes("int64", 1), writes("float32", 1))
def _survey(thumbnails: Integers, weights: Integers, keys: Integers, details: Floats) -> None:
    """For each thumbnail, a hash that no turn changes, and its detail, or 0 if it has too little.

    Detail is a difference both down and across, which shading and streaks along the belt lack.
    """
    turned = np.empty((_ORIENTATIONS, SIDE * SIDE), np.int64)
    for turn in range(_ORIENTATIONS):
        for cell in range(SIDE * SIDE):
            turned[turn, cell] = _turned(weights, turn, cell // SIDE, cell % SIDE)
    for row in range(len(thumbnails)):
        cells, flat = thumbnails[row], thumbnails[row].ravel()
        keys[row] = 0
        for turn in range(_ORIENTATIONS):
            key = 0
            for cell in range(SIDE * SIDE):
                key += turned[turn, cell] * int(flat[cell])
            keys[row] = max(keys[row], key)
        squares = fourths = 0.0
        for y in range(SIDE - 2):
            for x in range(SIDE - 2):
                step = float(cells[y, x]) - cells[y, x + 2] - cells[y + 2, x] + cells[y + 2, x + 2]
                squares += (step / 2) ** 2
                fourths += (step / 2) ** 4
        detail = np.sqrt(squares) / (SIDE - 2)
        share = 1 if squares**2 >= _LEAST_BUSY_CELLS * fourths else _SPARSE_SHARE
        details[row] = detail * share if detail >= _LEAST_DETAIL * _UNIT else 0


@kernel(reads("uint16", 3), reads("float32", 1), reads("int64", 2), writes("int64", 1))
def _compare(thumbnails: Integers, details: Floats, pairs: Integers, turns: Integers) -> None:
    """For each pair, the orientation in which they are copies, or -1."""
    means = thumbnails.reshape(len(thumbnails), -1).sum(axis=1) / SIDE**2
    for pair in range(len(pairs)):
        one, other = pairs[pair, 0], pairs[pair, 1]
        offset, detail = means[one] - means[other], min(details[one], details[other])
        most = min(_CELL_SHARE * detail + _UNIT, _MOST_LEVELS * _UNIT)
        turns[pair] = -1
        for turn in range(_ORIENTATIONS if abs(offset) <= _MOST_OFFSET * _UNIT else 0):
            left = (_MEAN_SHARE * detail * SIDE) ** 2
            for cell in range(SIDE * SIDE):
                # From the middle, where the product is, so that most pairs are soon told apart.
                y, x = (cell // SIDE + SIDE // 2) % SIDE, cell % SIDE
                gap = thumbnails[one, y, x] - offset - _turned(thumbnails[other], turn, y, x)
                left -= gap**2 if abs(gap) <= most else np.inf
                if left < 0:
                    break
            if left >= 0:
                turns[pair] = turn
                break
