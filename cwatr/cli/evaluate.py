"""Score a model or a results file: caption metrics, CHAIR, attributes and detector AP."""

import argparse
import sys
from pathlib import Path

from cwatr.cli.options import (
    add_options,
    add_references,
    load_captioner,
    print_record,
    references_of,
)
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import OPTIONS
from cwatr.runtime.output.results import MIN_OBJECT_SCORE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_references(parser, required=True)
    parser.add_argument("--results", type=Path, metavar="FILE", help="COCO results, not a model")
    parser.add_argument("--synonyms", type=Path, metavar="FILE", help="CHAIR's list, not cwatr's")
    parser.add_argument("--no-java", action="store_true", help="skip METEOR and SPICE")
    parser.add_argument("--gallery", type=Path, metavar="FILE", help="write an HTML page")
    parser.add_argument(
        "--gallery-size", type=int, default=200, metavar="N", help="its pictures (default: 200)"
    )
    parser.add_argument("--json", action="store_true")
    # Average precision needs every box, however faint.
    add_options(parser, [name for name in OPTIONS if name != "min_object_score"])


def run(options: argparse.Namespace) -> int:
    from cwatr.data.sources import read_results
    from cwatr.evaluation import report
    from cwatr.evaluation.chair import read_synonyms
    from cwatr.evaluation.gallery import write_gallery
    from cwatr.evaluation.java import java_scores

    if options.results and options.model:
        raise UsageError("give --results or --model, not both")
    if options.gallery and options.gallery.suffix.lower() not in (".html", ".htm"):
        raise UsageError("the gallery's name must end in .html")
    synonyms = options.synonyms and read_synonyms(options.synonyms)
    if options.results:
        predictions, references = read_results(
            options.results, options.references, options.images, [options.split]
        )
    else:
        references = references_of(options)
        predictions = report.predict(load_captioner(options), references, min_object_score=0)
    scores = report.score(predictions, references, synonyms)
    if not options.results and "ap50" in scores:
        shown = report.above(predictions, MIN_OBJECT_SCORE)
        scores["ap50_default_objects"] = report.box_scores(shown, references)["ap50"]
    pairs = report.captioned(report.paired(predictions, references))
    if 0 < len(pairs) < (total := sum(bool(sample.captions) for sample in references)):
        print(f"cwatr: results cover {len(pairs)} of {total} pictures", file=sys.stderr)
    if pairs and not options.no_java:
        scores |= java_scores(*report.split_pairs(pairs))
    print_record(scores, options.json)
    if options.gallery:
        if not pairs:
            raise UsageError("a gallery needs captions and their references")
        write_gallery(options.gallery, pairs, max(options.gallery_size, 1))
    return 0
