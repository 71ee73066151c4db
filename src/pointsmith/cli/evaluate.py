import json
from typing import Annotated

import typer

from pointsmith.cli import options
from pointsmith.cli.terminal import print_scores, progress_bar


def evaluate(
    truth: Annotated[list[str], typer.Argument(metavar="TRUTH...", help="Labelled files, folders or globs.")],
    model: Annotated[str | None, typer.Option(help=f"{options.MODEL_HELP} By default aerial.")] = None,
    predicted: Annotated[str | None, typer.Option(help="Or files that are already classified, paired by name.")] = None,
    mapping: options.Map = None,
    ignore: options.Ignore = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Score a model, or classified files, against labelled ones."""
    if model and predicted:
        raise typer.BadParameter("give --model or --predicted, not both.")
    merged, ignored = options.parse_map(mapping), options.parse_ignore(ignore)
    from pointsmith.io import count_points, find_files
    from pointsmith.training import evaluation

    if predicted is not None:
        scores = evaluation.compare(predicted, truth, map=merged, ignore=ignored)
    else:
        total = sum(count_points(found.path) for found in find_files(truth))
        from pointsmith.inference.model import load

        options.use_threads(threads)
        with progress_bar("scoring", total) as bar:
            scores = evaluation.evaluate(
                load(model or "aerial", device), truth, map=merged, ignore=ignored, progress=bar.advance
            )
    if as_json:
        print(json.dumps(scores.to_dict()))
    else:
        print_scores(scores.to_dict())
