from itertools import combinations

import numpy as np
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.images import read_image
from beltgrade.io.dataset import read_dataset
from beltgrade.io.image_files import find_images
from beltgrade.model.geometry import Geometry
from beltgrade_edge.cameras.feed import Frame
from beltgrade_edge.commands.capture import capture
from beltgrade_edge.commissioning.capture import Collection, new_views
from beltgrade_edge.config.calibration import Calibration, pack_image, write_calibration
from beltgrade_hil.simulator.belt import Belt, BeltSpec


def test_tiles_are_corrected_labelled_and_grouped_for_training(board, tmp_path):
    board = board(belt={"lanes": 2}, nozzles=[{"pin": 17}, {"pin": 18, "lane": 1}])
    dark = pack_image(np.full((96, 384), 30, np.uint8))
    write_calibration(board.config.state_dir, Calibration(dark_png=dark))
    capture(board.path, tmp_path / "set", "good", count=3, lot="=7, Tuesday", moving=True)
    capture(board.path, tmp_path / "set", "brûlé", count=2, moving=True)

    dataset = read_dataset(tmp_path / "set")
    assert dataset.labels == ["brûlé"] * 2 + ["good"] * 3
    assert len(set(dataset.groups)) == 3
    assert ',"\'=7, Tuesday"' in (tmp_path / "set/index.csv").read_text()
    tiles = [read_image(path).astype(int) for path in dataset.paths]
    assert {tile.shape for tile in tiles} == {(96, 192)}
    assert all(np.percentile(tile, 5) < 20 for tile in tiles), "bare belt reads 41 uncorrected"
    assert all(np.abs(a - b).mean() > 20 for a, b in combinations(tiles, 2))

    geometry = Geometry(tile_size_px=(96, 192), mm_per_px=0.2, correction="dark")
    assert Geometry.of_folder(tmp_path / "set") == geometry
    write_calibration(board.config.state_dir, Calibration())
    with pytest.raises(BeltgradeError, match="use a new folder"):
        capture(board.path, tmp_path / "set", "good", moving=True)


def test_a_tray_is_saved_once_for_each_stir_and_never_in_motion():
    belt = Belt(BeltSpec(width_px=256, height_px=96))
    places_mm = [0] * 12 + [100, 200, 300, 400] * 3 + [500] * 12

    class Tray:
        shape, ended = (96, 256), False
        frames = (Frame(n, n * 10**8, belt.frame(mm, shot=n)) for n, mm in enumerate(places_mm))

        def read(self, timeout_s):
            frame = next(self.frames)
            self.ended = frame.index == len(places_mm) - 1
            return frame

    saved = [tiles[0].astype(int) for tiles in new_views(Tray(), Calibration(), 1, False, 60)]
    assert len(saved) == 2
    for tile, place_mm in zip(saved, (0, 500), strict=True):
        assert np.abs(tile - belt.frame(place_mm)).mean() < 6


@pytest.mark.parametrize(
    ("world", "cure", "kept"),
    [
        ({"speed_mm_s": 0}, "stir the product", 1),
        ({}, "add --moving", 0),
        ({"speed_mm_s": 0, "brightness": 0}, "check the lamp", 0),
    ],
)
def test_waiting_ends_with_the_reason_and_keeps_what_was_saved(board, tmp_path, world, cure, kept):
    board = board(simulator=world)
    with pytest.raises(BeltgradeError, match=cure):
        capture(board.path, tmp_path, "good", wait_s=1.5)
    assert len(list(tmp_path.glob("good/*.png"))) == kept


@pytest.mark.parametrize("label", ["", " ", "../up", "..", ".hidden", "two\nlines"])
def test_a_label_must_be_a_plain_folder_name(tmp_path, label):
    with pytest.raises(BeltgradeError, match="cannot name a folder"):
        Collection(tmp_path, label, None)


def test_an_index_that_a_person_edited_is_not_touched(tmp_path):
    (tmp_path / "index.csv").write_text("File;Lot;Note\n")
    with pytest.raises(BeltgradeError, match="has been edited"):
        Collection(tmp_path, "good", "7")


def test_unlabelled_frames_from_the_command_line(board, cli, tmp_path):
    cli("capture", board().path, tmp_path / "pool", "--moving", "--count", 2)
    assert [path.parent.name for path in find_images([tmp_path / "pool"])] == ["pool"] * 2
