"""Data sets as tools export them. The pictures are empty files, since only names are read."""

import json
import math

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.io.dataset import read_dataset, read_layout
from beltgrade.io.image_files import find_images
from beltgrade.io.layouts import find_layout
from beltgrade.io.listing import Listing

BOX = pytest.approx((0.1, 0.2, 0.3, 0.6))  # left, top, right and bottom, of 200x100 pixels
SIZE = {"width": 200, "height": 100}


def layout_of(pictures, others=None, warnings=None):
    files = dict.fromkeys(pictures.split(), "") | (others or {})
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in files.items()}
    warn = pytest.fail if warnings is None else warnings.append
    return find_layout(Listing("set", texts, lambda name, size: texts[name].encode()[:size], warn))


def told(layout):
    return " ".join(f"{e.label}:{e.split}" if e.split else e.label for e in layout.entries)


@pytest.mark.parametrize(
    ("pictures", "description", "expected"),
    [
        (
            "test/b/1.jpg train/a/1.jpg train/b/1.jpg valid/a/1.jpg",
            "split folders",
            "b:test a:train b:train a:valid",
        ),
        (
            "v3/Training/a/1.jpg v3/Training/b/x/1.jpg v3/val/b/1.jpg",
            "split folders",
            "a:train b:train b:valid",
        ),
        ("a/test/1.jpg a/train/1.jpg b/train/1.jpg", "split folders", "a:test a:train b:train"),
        ("test/bad/1.jpg test/good/1.jpg", "class folders", "bad good"),
        ("car/1.jpg train/1.jpg", "class folders", "car train"),
        ("bad/1.jpg good/test/1.jpg", "class folders", "bad good"),
        ("rice/bad/1.jpg rice/good/1.jpg", "class folders", "bad good"),
        ("good/monday/1.jpg good/tuesday/1.jpg", "class folders", "good good"),
        ("mask/1.jpg no_mask/1.jpg", "class folders", "mask no_mask"),
        (
            "ground_truth/cut/0_mask.png test/cut/0.png test/good/0.png train/good/0.png",
            "the MVTec layout (with 1 masks, which are not used)",
            "cut:test good:test good:train",
        ),
        (
            "bad/0.png bad/0_mask.png good/0.png mask/bad/0.png",
            "class folders (with 2 masks, which are not used)",
            "bad good",
        ),
    ],
)
def test_folders(pictures, description, expected):
    layout = layout_of(pictures)
    assert (layout.description, told(layout)) == (description, expected)


def test_all_of_mvtec_is_not_one_data_set():
    with pytest.raises(BeltgradeError, match="several data sets, such as 'nut' and 'pill'"):
        layout_of("nut/train/good/0.png nut/test/cut/0.png pill/train/good/0.png")


@pytest.mark.parametrize(
    ("pictures", "sheets", "expected"),
    [
        ("1.jpg 2.jpg", {"index.csv": "file,label\n1.jpg,Good\n2.jpg,bad"}, "Good bad"),
        (
            "images/1.jpg images/2.jpg images/3.jpg",
            {"labels.csv": "Image ID;Class;Set\n1;a;train\n2;A;val\n3;b;train"},
            "a:train a:valid b:train",
        ),
        (
            "test/1.jpg train/1.jpg",
            {
                "test/_classes.csv": "filename, a, b\n1.jpg, 0, 1",
                "train/_classes.csv": "filename, a, b\n1.jpg, 1, 0",
            },
            "b:test a:train",
        ),
        (
            "é.jpg x.jpg",
            {
                "project-1.csv": "choice,id,image\na,1,/data/upload/1/0a1b2c3d-%C3%A9.jpg\n"
                "b,2,/data/local-files/?d=set/x.jpg"
            },
            "b a",
        ),
    ],
)
def test_labels_in_a_sheet(pictures, sheets, expected):
    assert told(layout_of(pictures, sheets)) == expected


def test_what_is_left_out_or_overruled_is_said():
    warnings = []
    assert told(layout_of("1.jpg 2.jpg", {"index.csv": "file,label\n1.jpg,a"}, warnings)) == "a"
    others = {"index.csv": "file,label\n1.jpg,bad"}
    assert told(layout_of("bad/2.jpg good/1.jpg", others, warnings)) == "bad good"
    others = {"classes.txt": "bean", "bad/2.txt": "0 .5 .5 .1 .1"}
    assert told(layout_of("bad/2.jpg good/1.jpg", others, warnings)) == "bad good"
    assert "1 image(s) with no label, such as set/2.jpg" in warnings[0]
    assert "'bad' for good/1.jpg" in warnings[1] and "YOLO files are not used" in warnings[2]


def coco(name, **shape):
    return {
        "images": [{"id": 7, "file_name": name, **SIZE}],
        "categories": [{"id": 0, "name": "beans"}, {"id": 2, "name": "no"}],
        "annotations": [{"image_id": 7, "category_id": 2, **(shape or {"bbox": [20, 20, 40, 40]})}],
    }


def task(**value):
    sizes = {"original_width": 200, "original_height": 100}
    done = [{"result": [{"id": "r", "value": value, **sizes}]}, {"was_cancelled": True}]
    return {"data": {"image": "/data/upload/3/9f8e7d6c-a.jpg"}, "annotations": done}


RECTANGLE = {"x": 10, "y": 20, "width": 20, "height": 40, "rectanglelabels": ["no"]}
YOLO = "1 0.2 0.4 0.2 0.4\r\n"
VOC = (
    "<annotation><filename>old.jpg</filename><size><width>200</width><height>100</height></size>"
    "<object><name>no</name><bndbox><xmin>20</xmin><xmax>60</xmax><ymin>20</ymin><ymax>60</ymax>"
    "</bndbox></object></annotation>"
)


@pytest.mark.parametrize(
    ("tool", "picture", "others"),
    [
        ("YOLO", "train/images/a.jpg", {"train/labels/a.txt": YOLO, "data.yaml": "names: [x, no]"}),
        (
            "YOLO",
            "images/train/a.jpg",
            {"labels/train/a.txt": "1 .1 .2 .3 .3 .2 .6", "b.yml": "names:\n  0: x\n  1: no"},
        ),
        ("YOLO", "obj_train_data/a.jpg", {"obj_train_data/a.txt": YOLO, "obj.names": "x\nno\n"}),
        ("YOLO", "images/a.jpg", {"labels/a.txt": YOLO, "classes.txt": "\ufeffx\r\nno"}),
        ("COCO", "train/a.jpg", {"train/_annotations.coco.json": coco("a.jpg")}),
        ("COCO", "images/default/a.jpg", {"annotations/instances_default.json": coco("a.jpg")}),
        (
            "COCO",
            "images/a.jpg",
            {"result.json": coco("..\\upload\\1\\a.jpg", segmentation=[[20, 20, 60, 30, 30, 60]])},
        ),
        ("Label Studio", "a.jpg", {"project.json": [task(**RECTANGLE)]}),
        ("Label Studio", "a.jpg", {"p.json": [task(**RECTANGLE | {"x": 30, "rotation": 90})]}),
        (
            "Label Studio",
            "images/9f8e7d6c-a.jpg",
            {"p.json": [task(points=[[10, 20], [30, 60], [20, 30]], polygonlabels=["no"])]},
        ),
        (
            "Label Studio",
            "a.jpg",
            {"min.json": [{"image": "s3://b/a.jpg", "annotation_id": 1, "label": [RECTANGLE]}]},
        ),
        (
            "CVAT",
            "images/a.jpg",
            {
                "annotations.xml": '<annotations><image name="a.jpg" width="200" height="100">'
                '<box label="no" xtl="20" ytl="20" xbr="60" ybr="60"/></image></annotations>'
            },
        ),
        ("Pascal VOC", "JPEGImages/a.jpg", {"Annotations/a.xml": VOC}),
        (
            "LabelMe",
            "a.jpg",
            {
                "a.json": {"imagePath": "a.jpg", "imageWidth": 200, "imageHeight": 100}
                | {"shapes": [{"label": "no", "points": [[60, 60], [20, 20]]}]}
            },
        ),
        (
            "CSV",
            "train/a.jpg",
            {
                "train/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
                "a.jpg,200,100,no,20,20,60,60"
            },
        ),
    ],
)
def test_every_tool_gives_the_same_box(tool, picture, others):
    layout = layout_of(picture, others)
    [entry] = layout.entries
    [box] = entry.boxes
    assert (layout.description, box.label, box[1:]) == (f"a {tool} export", "no", BOX)


def test_an_export_brings_its_split_and_its_augmented_copies():
    copies = [f"train/images/a_jpg.rf.{digit * 32}.jpg" for digit in "12"]
    others = {"data.yaml": "names: [x, cut]", "valid/labels/b.txt": YOLO}
    layout = layout_of(" ".join([*copies, "valid/images/b.jpg"]), others)
    assert told(layout) == "good:train good:train cut:valid"
    assert [entry.group for entry in layout.entries] == ["train/images/a_jpg"] * 2 + [""]
    others = {f"annotations/instances_{s}2017.json": coco("1.jpg") for s in ("train", "val")}
    assert told(layout_of("train2017/1.jpg val2017/1.jpg", others)) == "no:train no:valid"
    others = {"labels/1.txt": YOLO, "labels/2.txt": YOLO, "autosplit_val.txt": "./images/2.jpg"}
    assert told(layout_of("images/1.jpg images/2.jpg", others)) == "1:train 1:valid"
    assert told(layout_of("a.jpg", {"p.json": [task(choices=["bad"])]})) == "bad"


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"labels/a.txt": "\n5 .5 .5 .1 .1", "classes.txt": "x"}, "line 2 .*class 5 has no name"),
        ({"index.csv": "file,label\na.jpg,"}, "a label column but no labels"),
        ({"labels/a.txt": "0 50 50 10 10"}, "shares of the image"),
        ({"c.json": json.dumps(coco("a.jpg"))[:-9]}, "c.json cannot be read as an export"),
        ({"c.json": coco("b.jpg")}, "COCO labels but not their images, such as 'b.jpg'"),
    ],
)
def test_bad_exports_get_one_line(others, message):
    with pytest.raises(BeltgradeError, match=f"^set.*{message}.*$"):
        layout_of("images/a.jpg", others)


def touch(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_link_to_the_parent_or_to_another_class_relabels_nothing(tmp_path):
    touch(tmp_path, "set/good/1.png set/reject/2.png elsewhere/3.png other/4.png")
    for name, target in [("up", ".."), ("top", "../.."), ("bad", "../reject")]:
        (tmp_path / "set/good" / name).symlink_to(target)
    (tmp_path / "set/reject/more").symlink_to(tmp_path / "elsewhere")
    named = [entry[:2] for entry in read_layout(tmp_path / "set").entries]
    assert named == [
        ("good/1.png", "good"),
        ("reject/2.png", "reject"),
        ("reject/more/3.png", "reject"),
    ]


def test_folders_deeper_than_pythons_stack(tmp_path):
    deep = tmp_path
    for _ in range(1200):
        (deep := deep / "d").mkdir()
    (deep / "1.png").touch()
    try:
        assert find_images([tmp_path]) == [deep / "1.png"]
    finally:  # pytest's own cleaning recurses
        (deep / "1.png").unlink()
        for folder in [deep, *deep.parents][:1200]:
            folder.rmdir()


def test_a_column_of_numbers_in_a_flat_folder(tmp_path):
    touch(tmp_path, "1.png 2.png 3.png 4.png")
    (tmp_path / "index.csv").write_text(
        "file;% Broken;note\n1.png;4,5;x\n2.png;7 %\n3.png;n/a\n4.png;>20\n"
    )
    dataset = read_dataset(tmp_path, good_alone=True)
    assert dataset.numbers("broken") == pytest.approx([4.5, 7, math.nan, math.nan], nan_ok=True)
    assert dataset.take([1]).numbers("% broken") == [7]
    with pytest.raises(BeltgradeError, match="row 2: 'x' is not a number"):
        dataset.numbers("note")
    with pytest.raises(BeltgradeError, match=r"no column 'mass'.*'% Broken'"):
        dataset.numbers("mass")


TASK = '"annotation_id","annotator","created_at","id","image","{}","lead_time","updated_at"\n'


def task_sheet(field, *answers):
    cells = [a if isinstance(a, str) else json.dumps(a).replace('"', '""') for a in answers]
    return TASK.format(field) + "".join(
        f'{n},"1","2026-05-01",{n},"/data/upload/1/0a1b2c3d-{n}.jpg","{cell}",4.5,"2026-05-01"\n'
        for n, cell in enumerate(cells, 1)
    )


@pytest.mark.parametrize(
    ("pictures", "others", "expected"),
    [
        ("1.jpg 2.jpg", {"_classes.csv": "filename,label\n1.jpg,a\n2.jpg,b"}, "a b"),
        ("1.jpg 2.jpg", {"x.csv": "file,label\n1.jpg,a.\n2.jpg,\uff21\nTotal,2"}, "a a"),
        ("1.jpg 2.jpg", {"train.csv": "id,label\n1,a\n2,b"}, "a b"),
        ("1.jpg 2.jpg", {"x.csv": "image_id,label,image_path\n7,a,1.jpg\n8,b,2.jpg"}, "a b"),
        ("1.jpg 2.jpg", {"index.txt": "file\tlabel\n1.jpg\ta\n2.jpg\tb", "README.txt": '"'}, "a b"),
        ("1.jpg 2.jpg", {"p.csv": task_sheet("quality", "a", {"choices": ["b", "c"]})}, "a b+c"),
        ("1.jpg 2.jpg", {"p.csv": task_sheet("label", [RECTANGLE], "")}, "no good"),
        ("a.jpg", {"p.json": [task(taxonomy=[["bad", "cut"]])]}, "cut"),
        (
            "images/a(1).jpg images/b.jpg",
            {"labels/0a1b2c3d-a1.txt": YOLO, "classes.txt": "x\nno"},
            "no good",
        ),
        (
            "images/monday/1.jpg images/tuesday/2.jpg",
            {
                "labels/monday/1.txt": YOLO,
                "d.yaml": "names: [x, no]\ntrain: /x/images/monday\nval: [images/tuesday]",
            },
            "no:train good:valid",
        ),
        (
            "JPEGImages/a.jpg JPEGImages/b.jpg",
            {"Annotations/a.xml": VOC, "Annotations/b.xml": VOC, "ImageSets/Main/test.txt": "b\n"},
            "no:train no:test",
        ),
    ],
)
def test_other_ways_that_tools_save_labels(pictures, others, expected):
    assert told(layout_of(pictures, others)) == expected


def test_images_that_nobody_has_looked_at_are_not_good():
    warnings, labels = [], {f"labels/{split}/1.txt": YOLO for split in ("train", "val")}
    pictures = " ".join(f"images/{split}/1.jpg" for split in ("train", "val", "test"))
    layout = layout_of(f"{pictures} runs/detect/train/train_batch0.jpg", labels, warnings)
    assert told(layout) == "1:train 1:valid" and "Left out 2 image(s)" in warnings[0]
    pictures = "test/a/1.jpg train/a/1.jpg train/b/1.jpg train/no_label/1.jpg"
    assert told(layout_of(pictures, {}, warnings)) == "a:test a:train b:train"
    with pytest.raises(BeltgradeError, match="YOLO labels but not their images"):
        layout_of("images/1.jpg", {"labels/other.txt": YOLO, "classes.txt": "x\nno"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_annotations.txt", "a.jpg 20,20,60,60,1"),
        ("_annotations.createml.json", '[{"image": "a.jpg", "annotations": []}]'),
        ("ann/a.jpg.json", "{}"),
        ("a.txt", YOLO),
        ("train.csv", "id,target\na,1"),
        ("a_mask.png", ""),
    ],
)
def test_labels_that_are_not_read_do_not_leave_all_images_good(tmp_path, name, text):
    touch(tmp_path, f"a.jpg {name}")
    (tmp_path / name).write_text(text)
    with pytest.raises(BeltgradeError, match=f"{name} seems to label the images"):
        read_dataset(tmp_path, good_alone=True)


def test_cvat_turns_a_box_about_its_middle():
    box = '<box label="no" xtl="20" ytl="20" xbr="60" ybr="60"/>'
    turned = '<box label="no" xtl="30" ytl="10" xbr="50" ybr="70" rotation="90.00"/>'
    image = f'<image name="a.jpg" width="200" height="100">{box}{turned}</image>'
    [entry] = layout_of("a.jpg", {"annotations.xml": f"<annotations>{image}</annotations>"}).entries
    assert [one[1:] for one in entry.boxes] == [BOX, pytest.approx((0.05, 0.3, 0.35, 0.5))]
