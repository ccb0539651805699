import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade.io.dataset import read_dataset
from beltgrade.model.geometry import Geometry
from tests.models.helpers import texture

NAMES = ["good/1.png", "good/monday/2.PNG", "rejete\u0301/1.png", "rejete\u0301/3.png"]


@pytest.fixture
def folder(tmp_path):
    for name in [*NAMES, ".git/x.png", "Thumbs.db", "good/.DS_Store"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_without_an_index_each_image_is_its_own_group(folder):
    dataset = read_dataset(folder)
    assert dataset.paths == [folder / name for name in NAMES]
    assert dataset.labels == ["good", "good", "rejeté", "rejeté"]
    assert dataset.classes == ("good", "rejeté")
    assert len(set(dataset.groups)) == 4


@pytest.mark.parametrize(
    "index",
    [
        "file,group\ngood/1.png,Lot 7\ngood/monday/2.PNG,b\nrejeté/1.png,Lot 7\n",
        "Group;File\nLot 7;good\\1.png\nb;.\\good\\monday\\2.png\nlot  7;Rejeté\\1.png\n;3.png",
        "file name,lot\nC:\\Photos\\good\\1.png,Lot 7\n2.PNG,b\n/a/rejete\u0301/1.png,Lot 7\n",
    ],
)
def test_the_index_names_groups(folder, index):
    (folder / "Index.CSV").write_text(index, encoding="utf-8")
    assert read_dataset(folder).groups == ["Lot 7", "b", "Lot 7", "rejeté/3.png"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("good/9.png,a", "row 2 names 'good/9.png', which is not an image"),
        ("good/3.png,a", "row 2 names 'good/3.png', which is not an image"),
        ("1.png,a", "could be 'good/1.png' or 'rejeté/1.png'"),
        (",a", "row 2 has a group but no file"),
        ("3.png,a\n3.png,b", "row 3 puts 'rejeté/3.png' in group 'b'"),
    ],
)
def test_bad_rows(folder, rows, message):
    (folder / "index.csv").write_text(f"file,group\n{rows}", encoding="utf-8")
    with pytest.raises(BeltgradeError, match=message):
        read_dataset(folder)


def test_bad_folders(folder):
    with pytest.raises(BeltgradeError, match=r"two or more classes.*only 'monday'"):
        read_dataset(folder / "good")
    with pytest.raises(BeltgradeError, match="does not exist"):
        read_dataset(folder / "gone")
    (folder / "chalky").mkdir()
    with pytest.raises(BeltgradeError, match="chalky holds no images"):
        read_dataset(folder)


def test_copies_of_an_image_share_a_group(folder):
    for name, seed in zip(NAMES, [1, 2, 1, 2], strict=True):
        (folder / name).write_bytes(encode_png(texture(2, seed)))
    assert read_dataset(folder).groups == [*NAMES[:2], *NAMES[:2]]
    (folder / "index.csv").write_text("file,group\n3.png,lot 7\n")
    assert read_dataset(folder).groups == [NAMES[0], "lot 7", NAMES[0], "lot 7"]


def test_one_class_spelt_in_two_ways_is_refused(folder):
    if (folder / "Good").exists():
        pytest.skip("this file system ignores letter case")
    (folder / "Good").mkdir()
    (folder / "Good" / "1.png").touch()
    with pytest.raises(BeltgradeError, match="'Good' and 'good'; merge them"):
        read_dataset(folder)


def test_a_geometry_file_may_come_from_notepad_but_not_from_a_newer_release(tmp_path):
    (tmp_path / "geometry.json").write_text('{"mm_per_px": 0.2}', "utf-8-sig")
    assert Geometry.of_folder(tmp_path).mm_per_px == 0.2
    (tmp_path / "geometry.json").write_text('{"version": 2, "lens": "wide"}')
    with pytest.raises(BeltgradeError, match=r"version 2.*upgrade beltgrade"):
        Geometry.of_folder(tmp_path)
