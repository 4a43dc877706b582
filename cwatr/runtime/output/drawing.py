"""A picture with its boxes, attributes and caption drawn on it."""

import itertools
import re

from PIL import Image, ImageDraw, ImageFont, ImageOps

from cwatr.runtime.output.results import DetectedObject, Result
from cwatr.runtime.pictures.reading import Picture, read_upright

_SMALLEST, _LARGEST = 640, 1600  # the longer side, so that labels stay legible
_COLOURS = ("#ffd166", "#06d6a0", "#ff8fa3", "#72c3fc", "#d0a6ff", "#ffa94d", "#c0eb75")
_UNMENTIONED = "#ced4da"


def draw(picture: Picture, result: Result) -> Image.Image:
    side = min(max(*result.size, _SMALLEST), _LARGEST)
    photo = read_upright(picture, at_least=side)[0]
    scale = side / max(result.size)
    photo = photo.resize(
        (max(1, round(result.size[0] * scale)), max(1, round(result.size[1] * scale)))
    )
    width = max(photo.width, _SMALLEST // 2)
    size = side // 44
    font, caption_font = ImageFont.load_default(size), ImageFont.load_default(size * 1.3)
    margin, strip = size / 2, size * 20  # the strip is cut to the caption's height below
    canvas = ImageOps.expand(photo, (0, 0, width - photo.width, strip), "#1b1b1f")
    canvas.info.clear()  # the original's metadata is not ours to pass on
    pen = ImageDraw.Draw(canvas)
    # A phrase and its boxes share a colour. A box too faint for `objects` is drawn if mentioned.
    objects = list(result.objects)
    colours = [_UNMENTIONED] * len(objects)
    inks = ["white"] * len(result.text)
    for mention, colour in zip(result.mentions, itertools.cycle(_COLOURS)):
        inks[mention.start : mention.end] = [colour] * (mention.end - mention.start)
        for index in mention.objects:
            colours[index] = colour
        if not mention.objects:
            objects.append(DetectedObject(mention.label, 0, mention.box, []))
            colours.append(colour)
    x, y = margin, photo.height + size * 0.7
    for word in re.finditer(r"\S+\s*", result.text):
        length = pen.textlength(word[0].strip() + " ", caption_font)
        if x > margin and x + length > width:
            x, y = margin, y + size * 1.6
        pen.text((x, y), word[0].strip(), inks[word.start()], caption_font)
        x += length
    if result.reason:
        pen.text((x, y), f"(no caption: {result.reason})", _UNMENTIONED, caption_font)
    canvas = canvas.crop((0, 0, width, min(canvas.height, round(y + size * 2.2))))
    pen = ImageDraw.Draw(canvas)

    layers = list(zip(objects, colours, strict=True))[::-1]  # the surest ends on top
    for found, colour in sorted(layers, key=lambda layer: layer[1] != _UNMENTIONED):
        box = [value * scale for value in found.box]
        pen.rectangle(box, outline=colour, width=max(2, side // 400))
        label = f"{found.label} {found.score:.2f}" if found.score else found.label
        label += f": {', '.join(found.attributes)}" if found.attributes else ""
        length = pen.textlength(label, font) + 6
        x, y = max(0, min(box[0], width - length)), max(0, box[1] - size * 1.3)
        pen.rectangle((x, y, x + length, y + size * 1.3), fill=colour)
        pen.text((x + 3, y), label, "black", font)
    return canvas
