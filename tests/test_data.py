"""A user's own captions and boxes, in each format and as people really save them."""

import json

import pytest
from PIL import Image

from cwatr.data.sources import read_annotations
from cwatr.runtime.errors import DataError

CAPTIONS = {"a.jpg": ["A café, at night", 'A "red" door'], "b.png": ["Two dogs"]}
CSV = 'file_name,caption\na.jpg,"A café, at night"\na.jpg,"A ""red"" door"\nb.png,Two dogs\n'
BOXES = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,80,40,dog,20,10,60.0,40\n"


@pytest.fixture
def read(tmp_path):
    for name in CAPTIONS:
        Image.new("RGB", (80, 40)).save(tmp_path / name)

    def write_and_read(files, encoding="utf-8", **options):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode(encoding))
        return read_annotations([tmp_path], **options)

    return write_and_read


def karpathy(split_of_b):
    images = [
        {
            "filename": name,
            "imgid": id_,
            "split": split,
            "sentences": [{"raw": x} for x in CAPTIONS[name]],
        }
        for id_, (name, split) in enumerate({"a.jpg": "restval", "b.png": split_of_b}.items())
    ]
    return {"dataset.json": json.dumps({"images": images})}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "files",
    [
        {"c.csv": CSV},
        {
            "c.CSV": CSV.replace("\n", "\r\n\r\n,\r\n").replace(
                "file_name,caption", "File Name, CAPTION"
            )
        },
        {
            "c.csv": "Our photos\n\nImage;Caption 1;Caption 2\n"
            'a.jpg;A café, at night;A "red" door\n./b.png;Two dogs'
        },
        {"captions.txt": 'a.jpg#0\tA café, at night\na.jpg#1\tA "red" door\nb.png#0\tTwo dogs\n'},
        {
            "m.jsonl": "\r\n\r\n".join(
                json.dumps({"file_name": k, "text": v}) for k, v in CAPTIONS.items()
            )
        },
        {"a.txt": 'A café, at night\r\n\r\nA "red" door\r\n', "b.png.txt": " Two dogs"},
        karpathy("train"),
    ],
)
def test_every_format_gives_the_same_captions(read, files, encoding, tmp_path):
    samples = read(files, encoding)
    assert {sample.path: sample.captions for sample in samples} == {
        tmp_path / k: v for k, v in CAPTIONS.items()
    }
    assert not any(sample.boxed for sample in samples)


def test_karpathys_test_pictures_are_not_trained_on(read):
    assert [sample.file_name for sample in read(karpathy("test"))] == ["a.jpg"]
    assert [sample.file_name for sample in read(karpathy("test"), splits=["test"])] == ["b.png"]


@pytest.mark.parametrize(
    "files",
    [
        {"boxes.csv": BOXES},
        {"boxes.csv": BOXES.replace(",", ";").replace("60.0", "60,0")},
        {"o.jsonl": '{"image": "a.jpg", "objects": [{"label": "dog", "box": [20, 10, 60, 40]}]}'},
    ],
)
def test_boxes_join_their_pictures_captions(read, files):
    by_name = {sample.file_name: sample for sample in read(files | {"c.csv": CSV})}
    assert [(i.label, i.box) for i in by_name["a.jpg"].instances] == [
        ("dog", (0.25, 0.25, 0.75, 1))
    ]
    assert (by_name["a.jpg"].captions, by_name["b.png"].boxed) == (CAPTIONS["a.jpg"], False)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"c.csv": CSV + "b.png,red, white and blue\n"}, "line 5 has 3 fields"),
        ({"c.csv": CSV + 'b.png,"open quote\na.jpg,next\n'}, "check its quotes"),
        ({"c.csv": CSV + "b.png,\n"}, "line 5: it has neither a caption nor a box"),
        ({"c.csv": "name,words\n"}, "no header row"),
        ({"c.csv": BOXES.replace("20,10,60.0,40", "0.2,0.1,0.6,0.4")}, "line 2: .*fractions"),
        ({"c.csv": BOXES.replace("60.0", "600")}, "line 2: .*within 80x40"),
        ({"c.csv": BOXES.replace("a.jpg", "lost.jpg")}, r"line 2: .*lost\.jpg"),
        ({"c.jsonl": '{"file_name": "a.jpg", "caption": "x"}\n{"file_name": "b'}, "line 2"),
        ({"a.txt": "one"}, r"b\.png has no b\.txt"),
        ({"train.csv": CSV, "test.csv": CSV}, "several splits"),
        ({}, "has no .csv"),
    ],
)
def test_a_bad_row_is_named(read, files, cause):
    with pytest.raises(DataError, match=cause):
        read(files)


def test_another_encoding_is_named(read):
    with pytest.raises(DataError, match="line 2 is not UTF-8"):
        read({"c.csv": CSV}, "cp1252")


YAML = (
    "path: /elsewhere/yard\ntrain: ../train/images\nval: ../valid/images\nnames: [no, fork lift]\n"
)
LINE = "1 0.5 0.625 0.5 0.75\n"
VOC = """<annotation><filename>old name.jpg</filename>
<size><width>80</width><height>40</height></size>
<object><name> fork lift </name>
<bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60.0</xmax><ymax>40</ymax></bndbox>
<part><name>wheel</name></part></object></annotation>"""
ROBOFLOW = {"data.yaml": YAML, "train/labels/a.txt": LINE, "valid/labels/b.txt": ""}
ROBOFLOW |= {"train/images/a.jpg": None, "valid/images/b.jpg": None}


@pytest.fixture
def tree(tmp_path):
    def write(files):
        for name, text in files.items():
            (path := tmp_path / "yard" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (80, 40)).save(path) if text is None else path.write_text(text)
        return tmp_path / "yard"

    return write


@pytest.mark.parametrize(
    "files",
    [
        ROBOFLOW,
        ROBOFLOW | {"train/labels/a.txt": "1 0.25 0.25 0.75 0.5 0.5 1\r\n\r\n"},  # an outline
        {"x.yml": "train: list.txt\nnames:\n  1: fork lift", "list.txt": "./a.jpg\n"}
        | {"a.jpg": None, "a.txt": LINE},
        {"classes.txt": "no\nfork lift\n", "notes.json": "{}"}
        | {"images/a.jpg": None, "labels/a.txt": LINE},
        {"a.xml": VOC, "a.jpg": None, "unlabelled.jpg": None},
        {"b.xml": VOC.replace("old name", r"C:\x\a").replace(">80<", ">0<"), "a.jpg": None},
        {"Annotations/a.xml": VOC, "JPEGImages/a.jpg": None, "ImageSets/Main/val.txt": "b\n"}
        | {"Annotations/b.xml": VOC, "JPEGImages/b.jpg": None, "SegmentationClass/a.png": None},
        {"train/a.xml": VOC, "train/a.jpg": None, "test/a.xml": VOC, "test/a.jpg": None},
        {"a.xml": VOC, "a.jpg": None, "boxes.csv": BOXES.replace("dog", "fork lift")},
    ],
)
def test_yolo_and_voc_give_the_same_box(tree, files):
    (sample,) = read_annotations([tree(files)])
    assert (sample.path.name, sample.path.is_file(), sample.captions) == ("a.jpg", True, [])
    assert [(i.label, i.box) for i in sample.instances] == [("fork lift", (0.25, 0.25, 0.75, 1))]


def test_yolos_splits_and_empty_pictures_and_captions_beside_them(tree):
    folder = tree(ROBOFLOW | {"captions.csv": "file,caption\ntrain/images/a.jpg,A fork lift\n"})
    first, second = read_annotations([folder], splits=["train", "val"])
    assert (first.split, first.captions, len(first.instances)) == ("train", ["A fork lift"], 1)
    assert (second.split, second.boxed, second.instances) == ("val", True, [])
    with pytest.raises(DataError, match=r"split test \(it has: train, val\)"):
        read_annotations([folder / "data.yaml"], splits=["test"])


def test_folders_name_their_subjects(tree):
    names = ["train/hard_hat/day one/1.jpg", "train/other/1.jpg", "val/Pallet/1.jpg"]
    folder = tree(dict.fromkeys(names))
    samples = read_annotations([folder], splits=["train", "val"])
    assert [sample.subjects for sample in samples] == [["hard hat"], [], ["Pallet"]]
    assert read_annotations([folder / "val" / "Pallet"])[0].subjects == ["Pallet"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (ROBOFLOW | {"train/labels/a.txt": LINE + "2 .5 .5 .1 .1"}, "line 2: class 2 has no name"),
        (ROBOFLOW | {"train/labels/a.txt": "1 40 25 40 30"}, "line 1: .*fractions"),
        (ROBOFLOW | {"train/labels/a.txt": "1 .5 .5 nan .1"}, "line 1: .*fractions"),
        (ROBOFLOW | {"train/labels/a.txt": "1 .5 .5"}, "line 1: expected"),
        (ROBOFLOW | {"train/labels/a.txt": ""}, "no picture has a box"),
        (ROBOFLOW | {"data.yaml": YAML.replace("train/", "lost/")}, "lost/images is not in"),
        (ROBOFLOW | {"data.yaml": YAML + "["}, "not a YOLO data.yaml"),
        ({"a.jpg": None, "a.txt": LINE}, "YOLO boxes but no names"),
        ({"a.jpg": None, "a.xml": VOC[:-5]}, r"a\.xml: not Pascal VOC"),
        ({"a.jpg": None, "a.xml": VOC.replace("60.0", "")}, "object 1: <bndbox/xmax> is missing"),
        ({"a.jpg": None, "a.xml": ""}, "not Pascal VOC"),
        ({"b.jpg": None, "a.xml": VOC}, "no picture has its name"),
        ({"a.jpg": None, "a.png": None, "a.xml": VOC}, "could describe"),
        ({"batch_3/a.jpg": None}, "named after its subject"),
        ({"images/a.jpg": None}, "named after its subject"),
    ],
)
def test_a_bad_folder_is_explained(tree, files, cause):
    with pytest.raises(DataError, match=cause):
        read_annotations([tree(files)])
