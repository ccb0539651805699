"""Finding objects in harder scenes than the shared ones: darker, tinted, shadowed and crowded.

Each scene is composed from real beans or grains. Training sees the same kind of scene as the test.
"""

import csv
import json
import logging
import runpy
import sys
from collections import Counter

import cv2
import numpy as np

from beltgrade.errors import CrowdedError
from beltgrade.features.objects import ObjectFinder
from beltgrade.handfuls import finder_for
from beltgrade.images import read_image
from beltgrade.training import train_frames
from benchmarks.timing import SHARED

ADDED_BEANS = 30
CROWDED_GRAINS = 150
GRAIN_FRAMES = 8


def blob(shape, rng, share):
    """A soft hill of height 1, somewhere near the middle."""
    y, x = (np.linspace(0, 1, side, dtype=np.float32) - rng.uniform(0.3, 0.7) for side in shape[:2])
    return np.exp(-((y[:, None] / share) ** 2)) * np.exp(-((x / share) ** 2))


def exposed(light, rng):
    noise = rng.standard_normal(light.shape, np.float32)
    return (light + noise + 0.5).clip(0, 255).astype(np.uint8)


def darker(photo, rng):
    return exposed(photo * np.float32(0.5), rng)


def tinted(photo, rng):
    """A pool of coloured light, in colour even if the photo was grey."""
    gains = rng.permutation(np.float32([0.45, 0.15, -0.15]))
    light = 0.8 + blob(photo.shape, rng, 0.25)[..., None] * gains
    return exposed(np.atleast_3d(photo) * light, rng)


def shadowed(photo, rng):
    """Something overhead takes 45% of the light from one side, over about 30 pixels."""
    height, width = photo.shape[:2]
    ys, xs = np.ogrid[:height, :width]
    across = xs - width * rng.uniform(0.35, 0.65) + (ys - height / 2) * rng.uniform(-1, 1)
    light = (0.775 + 0.225 * np.tanh(across / 15)).astype(np.float32)
    return exposed((photo.T * light.T).T, rng)


def heaped(photo, boxes, rng):
    """Copies of the photo's own beans, each turned and slid inwards until it touches another."""
    found = ObjectFinder(min_area_px=150, seams=True).find(photo)
    owners, photo, boxes = found.owners(), photo.copy(), list(boxes)
    # The largest may be a coin.
    rows = [k for k, box in enumerate(found.boxes_px) if max(overlaps(box, boxes)) > 0.75]
    rows, taken = rows[1:] or rows, owners > 0
    middle = np.mean(boxes[0][1::2]), np.mean(boxes[0][::2])
    source = np.dstack([photo, np.zeros_like(photo[..., 0])])
    for row in rng.choice(rows, ADDED_BEANS) if rows else ():
        left, top, right, bottom = found.boxes_px[row].tolist()
        source[top:bottom, left:right, 3] = 255 * (owners[top:bottom, left:right] == row + 1)
        side = int(np.hypot(right - left, bottom - top)) + 4
        centre = (right - left) / 2, (bottom - top) / 2
        turn = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), 1)
        turn[:, 2] += side / 2 - np.array(centre)
        bean = cv2.warpAffine(source[top:bottom, left:right], turn, (side, side))
        ys, xs = np.nonzero(bean[..., 3] > 127)
        angle, place = rng.uniform(0, 2 * np.pi), None
        for reach in range(400, 0, -2):
            y, x = (np.array(middle) + reach * np.array([np.sin(angle), np.cos(angle)])).astype(int)
            y, x = y - side // 2, x - side // 2
            if not (20 < y < len(photo) - side - 20 and 20 < x < photo.shape[1] - side - 20):
                continue
            if not taken[ys + y, xs + x].any():
                place = y, x
            elif place:
                break
        if place:
            y, x = place
            window, alpha = photo[y : y + side, x : x + side], bean[..., 3:] / 255
            window[:] = window * (1 - alpha) + bean[..., :3] * alpha
            taken[ys + y, xs + x] = True
            boxes.append([x + xs.min(), y + ys.min(), x + xs.max() + 1, y + ys.max() + 1])
    return photo, boxes


def overlaps(box, others):
    """The shared area over the joint one."""
    others = np.reshape(others, (-1, 4))
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared, areas = sides.clip(0).prod(axis=1), (others[:, 2:] - others[:, :2]).prod(axis=1)
    return shared / (areas + (box[2] - box[0]) * (box[3] - box[1]) - shared)


def wrong(pairs):
    """1 - F1, averaged over classes. A pair is a frame's true and claimed (box, label) lists."""
    true, claimed, right = Counter(), Counter(), Counter()
    for truths, claims in pairs:
        left = list(truths)
        true.update(label for _, label in left)
        for box, label in claims:
            claimed[label] += 1
            shares = overlaps(box, [own for own, _ in left])
            if left and shares.max() >= 0.5:
                right[label] += left.pop(shares.argmax())[1] == label
    return 1 - np.mean([2 * right[c] / (true[c] + claimed[c]) for c in true])


def bean_scenes(change, crowded):
    """Every other photo, as (pixels, class, boxes)."""
    rng, folder = np.random.default_rng(0), SHARED / "data" / "beans"
    with (folder / "index.csv").open(newline="") as file:
        for row in list(csv.DictReader(file))[1::2]:
            photo, boxes = read_image(folder / row["file"]), json.loads(row["boxes"])
            if crowded:
                photo, boxes = heaped(photo, boxes, rng)
            yield change(photo, rng), row["label"], boxes


def beans_wrong(scenes):
    """The finder learns from every fourth scene."""
    photos, labels, _ = zip(*scenes[::4], strict=True)
    finder, pairs = finder_for(photos, labels), []
    for photo, _, boxes in (scene for n, scene in enumerate(scenes) if n % 4):
        try:
            claims = finder.find(photo).boxes_px
        except CrowdedError:
            claims = []
        pairs.append(([(box, "") for box in boxes], [(box, "") for box in claims]))
    return wrong(pairs)


def grains_wrong(scenes, halves, change, crowded):
    """One frame of each class for training, then mixed frames of other grains."""
    rng, count = np.random.default_rng(0), CROWDED_GRAINS if crowded else 50

    def belt(kinds, labels):
        frame, truth = scenes["one_layer"](kinds, labels, rng)
        return change(np.array(frame), rng), list(zip(truth["boxes"], labels, strict=True))

    names = list(halves[0])
    frames = [belt(halves[0], [name] * count)[0] for name in names]
    model, pairs = train_frames(frames, names, preset="parts", spots=False), []
    for labels in rng.choice(names, (GRAIN_FRAMES, count), p=(0.7, 0.2, 0.1)).tolist():
        frame, truths = belt(halves[1], labels)
        regions = model.grade(frame).regions
        pairs.append((truths, [([*vars(one.box).values()], one.label) for one in regions]))
    return wrong(pairs)


CHANGES = {"plain": exposed, "darker": darker, "tinted": tinted, "shadowed": shadowed}


def grain_kinds():
    sys.path.append(str(SHARED / "tools"))
    scenes = runpy.run_path(str(SHARED / "tools" / "compose_scenes.py"))
    rng, sprites = np.random.default_rng(0), scenes["sprites"]
    return scenes, [
        sprites("jasmine", half, rng) | {"other": sprites("arborio", half, rng)["whole"]}
        for half in (0, 1)
    ]


def main():
    logging.disable(logging.WARNING)
    cv2.setNumThreads(1)
    scenes, halves = grain_kinds()
    for crowded in (False, True):
        for name, change in CHANGES.items():
            beans = beans_wrong(list(bean_scenes(change, crowded)))
            grains = grains_wrong(scenes, halves, change, crowded)
            print(
                f"{name + ', crowded' * crowded:18} beans {beans:5.1%}, grains {grains:5.1%} wrong"
            )


if __name__ == "__main__":
    main()
