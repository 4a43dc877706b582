"""Plot quality against time: `python benchmarks/plot.py OUT.png NAME:MS:SUBJECTS:CIDER...`"""

import argparse

from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

MEASURES = "Subjects outside COCO named (%)", "CIDEr on COCO's test pictures"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("systems", nargs="+", type=lambda text: text.split(":"))
    options, figure = parser.parse_args(), Figure((8, 3), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(MEASURES))):
        for number, (name, time, *scores) in enumerate(options.systems):
            point = float(time), float(scores[column])
            axes.scatter(*point)
            offset = (-6, -3) if number else (6, -3)  # the first lies close to the second
            side = "right" if number else "left"
            axes.annotate(name, point, offset, textcoords="offset points", ha=side)
        axes.set(xscale="log", xlabel="Milliseconds for a caption", title=MEASURES[column])
        axes.margins(0.3)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_formatter(ScalarFormatter())
    figure.savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
