import json
import math
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as TheirCider
from pycocoevalcap.rouge.rouge import Rouge

from cwatr.data.samples import Instance, Region, Sample
from cwatr.data.sources import read_annotations, read_results
from cwatr.evaluation.captions import Cider, bleu, rouge_l
from cwatr.evaluation.chair import Chair
from cwatr.evaluation.java import java_scores
from cwatr.evaluation.language import dangles, repeats_phrase
from cwatr.evaluation.report import paired, score
from cwatr.runtime.errors import DataError
from tests.shapes import write_shapes

SENTENCES = st.lists(st.sampled_from("a b c d e f".split()), min_size=4, max_size=9)


def test_bleu_by_hand():
    scores = bleu(["the the cat sat".split()], [["the cat sat down here".split()]])
    brevity = math.exp(1 - 5 / 4)
    expected = [3 / 4, (3 / 4 * 2 / 3) ** (1 / 2), (3 / 4 * 2 / 3 * 1 / 2) ** (1 / 3), 0]
    assert scores == pytest.approx([brevity * each for each in expected])


def test_cider_by_hand():
    # "a" is in every picture and weighs nothing; the unigrams then agree, one bigram of two does.
    corpus = [["a red bus".split()], ["a cat".split()]]
    (found,) = Cider(corpus).scores(["red bus".split()], corpus[0])
    assert found == pytest.approx(10 * math.exp(-1 / 72) * (1 + 0.5**0.5) / 4)


@given(SENTENCES, SENTENCES)
def test_no_caption_beats_the_reference(reference, other):
    best, worse = Cider([[reference], [["z"]]]).scores([reference, other], [reference])
    assert best == pytest.approx(10)
    assert 0 <= worse <= best + 1e-9
    assert bleu([reference], [[reference, other]]) == pytest.approx([1] * 4)


@pytest.fixture
def files(tmp_path):
    return write_shapes(tmp_path, 6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_results_files_are_scored(files, cli, tmp_path, encoding):
    captions, boxes = (json.loads(file.read_text())["annotations"] for file in files)
    results = [each | {"image_id": str(each["image_id"])} for each in captions]
    results += [each | {"score": 0.5} for each in boxes if each["category_id"] == 1]
    (tmp_path / "results.json").write_text(json.dumps(results), encoding)
    _, out, _ = cli(
        "evaluate",
        "--results",
        tmp_path / "results.json",
        "--references",
        *files,
        "--json",
        "--no-java",
    )
    scores = json.loads(out)
    assert (scores["cider"], scores["bleu4"], scores["ap50"]) == (1000, 100, 50)


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ('[{"image_id": 99, "caption": "x"}]', "99 is not in the references"),
        ('[{"image_id": 1, "caption": "x"}, {"image_id": 1, "caption": "y"}]', "a second caption"),
        ('[{"image_id": 1}]', "entry 0: 'caption' is missing"),
        ('[{"image_id": 1', "not valid JSON"),
        ("{}", "not COCO results"),
    ],
)
def test_bad_results_are_named(files, cli, tmp_path, results, cause):
    (tmp_path / "results.json").write_text(results)
    status, out, err = cli(
        "evaluate", "--results", tmp_path / "results.json", "--references", *files
    )
    assert (status, out) == (1, "")
    assert cause in err


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"bbox": [1, 2, 3]}, "bbox"), ({"category_id": 9}, "category_id 9"), ({"image_id": 9}, "9")],
)
def test_a_bad_annotation_is_named(files, change, cause):
    content = json.loads(files[1].read_text())
    content["annotations"][2] |= change
    files[1].write_text(json.dumps(content))
    with pytest.raises(DataError, match=rf"instances\.json: annotations\[2\]: .*{cause}"):
        read_annotations(files)


TEXTS = {"1.jpg": "an orange cat", "2.jpg": "a cup of coffee"}
NUMBERED = {  # the ids are not the numbers in the names
    "numbered.json": json.dumps(
        {
            "images": [{"id": 2, "file_name": "1.jpg"}, {"id": 1, "file_name": "2.jpg"}],
            "annotations": [{"image_id": 3 - int(k[0]), "caption": v} for k, v in TEXTS.items()],
        }
    ),
    "numbered.csv": "file_name,caption\n1.jpg,an orange cat\n2.jpg,a cup of coffee\n",
    "ids.csv": "image_id,file_name,caption\n2.0,1.jpg,an orange cat\n1,2.jpg,a cup of coffee\n",
    "twins.csv": "file_name,caption\na/1.jpg,an orange cat\nb/1.jpg,a cup of coffee\n",
}


@pytest.fixture
def matched(tmp_path):
    def references_of_each(names, cat, cup):
        for name in names:
            (tmp_path / name).write_text(NUMBERED[name])
        results = [x | {"caption": y} for x, y in zip((cat, cup), TEXTS.values(), strict=True)]
        (tmp_path / "results.json").write_text(json.dumps(results))
        sources = [tmp_path / name for name in names]
        pairs = paired(*read_results(tmp_path / "results.json", sources, None, ["test"]))
        return {said.captions[0]: set(truth.captions) for said, truth in pairs}

    return references_of_each


def entry(id_, source=None):
    return {"image_id": id_} | ({"source": source} if source else {})


@pytest.mark.parametrize(
    ("names", "cat", "cup"),
    [
        (["numbered.json"], entry(1, "/moved/1.jpg"), entry(2, "C:\\photos\\2.jpg")),
        (["numbered.json"], entry(1, "shard.tar::1.jpg"), entry("2.jpg")),
        (["numbered.json"], entry(2), entry(1, "our model")),
        (["numbered.csv"], entry(1, "numbered/1.jpg"), entry(2)),
        (["numbered.csv"], entry("photos/1.jpg"), entry("2.jpg")),
        (["ids.csv"], entry(2), entry(1)),
        (["numbered.csv", "numbered.json"], entry(2), entry(1)),
        (["twins.csv"], entry(1, "/data/a/1.jpg"), entry("b/1.jpg")),
    ],
)
def test_captions_meet_their_own_references(matched, names, cat, cup):
    assert matched(names, cat, cup) == {text: {text} for text in TEXTS.values()}


@pytest.mark.parametrize(
    ("name", "cat", "cause"),
    [
        ("twins.csv", entry(1), r"could be the references' .*a/1\.jpg or .*b/1\.jpg"),
        ("numbered.json", entry(1, "1.png"), r"1\.png is not in .* image_id 1 is 2\.jpg"),
    ],
)
def test_a_doubtful_match_is_refused(matched, name, cat, cause):
    with pytest.raises(DataError, match=cause):
        matched([name], cat, entry(2))


@pytest.mark.parametrize(
    ("file", "folder"), [("numbered.json", "numbered"), ("annotations/captions_val.json", "val")]
)
def test_pictures_are_found_in_the_folder_that_the_file_is_named_for(tmp_path, file, folder):
    for path in (tmp_path / file, tmp_path / folder / "1.jpg"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(NUMBERED["numbered.json"])
    assert read_annotations([tmp_path / file])[0].path == tmp_path / folder / "1.jpg"


def test_boxes_drawn_on_an_unrotated_picture_are_refused(files):
    sample = read_annotations(files)[0]
    sample.check_upright((96, 64))
    with pytest.raises(DataError, match=r"0\.png is 64x96 when upright.*EXIF"):
        sample.check_upright((64, 96))


@given(
    st.lists(
        st.tuples(SENTENCES, st.lists(SENTENCES, min_size=1, max_size=3)), min_size=3, max_size=6
    )
)
def test_metrics_agree_with_cocos_own_code(pictures):
    candidates, truths = zip(*pictures, strict=True)
    said = {i: [" ".join(words)] for i, words in enumerate(candidates)}
    human = {i: [*map(" ".join, each)] for i, each in enumerate(truths)}
    cider = Cider(truths)
    assert [cider.scores([c], t)[0] for c, t in pictures] == pytest.approx(
        TheirCider().compute_score(human, said)[1]
    )
    assert [*map(rouge_l, candidates, truths)] == pytest.approx(
        Rouge().compute_score(human, said)[1]
    )
    theirs = Bleu(4).compute_score(human, said, verbose=0)[0]
    assert bleu(candidates, truths) == pytest.approx(theirs, abs=1e-3)


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_runs_and_spice_downloads_nothing(capsys, monkeypatch):
    monkeypatch.setattr("urllib.request.urlretrieve", None)
    assert java_scores([["a", "red", "bus"]], [[["a", "red", "bus"]]]) == {"meteor": 100}
    assert "no SPICE" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "repeats", "stops_short"),
    [
        ("a room with a couch and a red couch", True, False),
        ("a tennis player on a tennis court", False, False),
        ("a table with a", False, True),
        ("a room with a black and white", False, True),
        ("a man in red with an orange", False, False),
        ("a room with the lights on", False, False),
    ],
)
def test_faults_of_english(text, repeats, stops_short):
    assert (repeats_phrase(text.split()), dangles(text.split())) == (repeats, stops_short)


def test_a_colour_is_no_fruit_to_chair():
    chair = Chair(["orange", "cat"])
    assert chair.named("an orange and white cat".split()) == ["cat"]
    assert chair.named("an orange and a cat".split()) == ["orange", "cat"]


def test_chair_attributes_mentions_and_domains_by_hand():
    box, elsewhere = (0, 0, 0.5, 0.5), (0.6, 0.6, 1, 1)
    references = [
        Sample("1", "a", True, ["a red bus and a man"], [Instance("bus", box)], domain="in-domain"),
        Sample("2", "b", True, ["a cat"], [Instance("person", box), Instance("dog", box)]),
    ]
    references[0].regions.append(Region(box, ("Red", "parked"), ()))
    found = Instance("bus", box, attributes=("blue", "parked", "large"))
    said = [
        Sample("1", None, True, ["a woman by a blue bus"], [found], mentioned=[found]),
        Sample("2", None, True, ["two puppies on buses"], mentioned=[Instance("dog", elsewhere)]),
    ]
    said[1].mentioned.append(Instance("tripod", box))  # no reference has such boxes
    scores = score(said, references)
    assert (scores["chair_s"], scores["chair_i"], scores["attribute_words"]) == (50, 25, 0.5)
    assert (scores["attribute_accuracy"], scores["attribute_accuracy_cases"]) == (50, 2)
    assert (scores["mention_accuracy"], scores["caption_colour_accuracy"]) == (50, 0)
    assert scores["cider_in_domain"] == pytest.approx(2 * scores["cider"], abs=0.02)
    assert scores["rouge_l_low"] <= scores["rouge_l"] <= scores["rouge_l_high"]


def test_the_gallery_is_worst_first_and_its_text_stays_text(files, cli, tmp_path):
    results = json.loads(files[0].read_text())["annotations"]
    results[4]["caption"] = "<script>alert(1)</script>"
    (tmp_path / "results.json").write_text(json.dumps(results))
    options = (
        "--results",
        tmp_path / "results.json",
        "--gallery",
        tmp_path / "g.html",
        "--no-java",
    )
    assert cli("evaluate", "--references", *files, *options)[0] == 0
    page = (tmp_path / "g.html").read_text()
    assert "<script" not in page
    assert ["&lt;script&gt;" in figure for figure in page.split("<figure>")[1:]] == [True] + [
        False
    ] * 5
