"""One self-contained HTML page of pictures, boxes, captions and references, worst first."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path

from cwatr.data.samples import Sample, find_pictures
from cwatr.evaluation.report import Pair, cider_of_each
from cwatr.runtime.output.drawing import draw
from cwatr.runtime.output.results import MIN_OBJECT_SCORE, DetectedObject, Result
from cwatr.runtime.pictures.reading import read_upright
from cwatr.runtime.store.files import write_atomically

_HEAD = """<!doctype html><meta charset="utf-8"><title>cwatr gallery</title><style>
body {font: 15px system-ui; margin: 2em}
main {display: grid; gap: 2em; grid-template-columns: repeat(auto-fill, minmax(22em, 1fr))}
figure {margin: 0} img {width: 100%} ul {color: #555; padding-left: 1.2em}
</style>"""


def write_gallery(file: Path, pairs: Sequence[Pair], most: int) -> None:
    worst = sorted(zip(cider_of_each(pairs), pairs, strict=True), key=lambda x: x[0])[:most]
    paths = find_pictures([truth for _, (_, truth) in worst])
    figures = [
        f'<figure><img alt="" src="data:image/jpeg;base64,{_drawn(path, said)}"><figcaption>'
        f"<p><b>{escape(said.captions[0])}</b><br>CIDEr {100 * cider:.0f}, {escape(path.name)}</p>"
        f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in truth.captions)}</ul>"
        "</figcaption></figure>"
        for path, (cider, (said, truth)) in zip(paths, worst, strict=True)
    ]
    title = f"<h1>The worst {len(worst)} of {len(pairs)} captions</h1>"
    page = "\n".join([_HEAD, title, "<main>", *figures, "</main>"])
    write_atomically(file, page.encode(errors="xmlcharrefreplace"))


def _drawn(path: Path, said: Sample) -> str:
    width, height = size = read_upright(path, at_least=1)[1]
    objects = [
        DetectedObject(
            i.label, i.score, (x0 * width, y0 * height, x1 * width, y1 * height), [*i.attributes]
        )
        for i in said.instances
        for x0, y0, x1, y1 in [i.box]
        if i.score > MIN_OBJECT_SCORE
    ]
    image, data = draw(path, Result("", 0, [], objects, size)), io.BytesIO()
    image.thumbnail((640, 640))
    image.save(data, "JPEG", quality=70)
    return base64.b64encode(data.getvalue()).decode()
