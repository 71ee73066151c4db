from typing import Annotated

import typer

from pointsmith.cli import options
from pointsmith.cli.terminal import percent, print_scores, printable, progress_bar


def train(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help="Labelled files, folders or globs.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The model file to write.")],
    val: Annotated[
        list[str] | None, typer.Option(help="Labelled data to score on, and pick the best weights by.")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(help="An architecture from `pointsmith models`. By default ptv3-small.")
    ] = None,
    init: Annotated[str | None, typer.Option(help="A model to fine-tune, also to other classes.")] = None,
    minutes: Annotated[float | None, typer.Option(help="How long to train. By default 10.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Or how many times to see the data.")] = None,
    grid: Annotated[
        float | None, typer.Option(help="The voxel size in metres. By default found from the data.")
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Of colour, intensity, returns, normals and any field; or none."),
    ] = None,
    names: Annotated[list[str] | None, typer.Option(metavar="CODE:NAME,...", help="Names for classes.")] = None,
    mapping: options.Map = None,
    ignore: options.Ignore = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="For the first weights and the crops.")] = 0,
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    resume: options.Resume = False,
) -> None:
    """Train a model on your own labelled files."""
    if arch and init:
        raise typer.BadParameter("give --arch or --init, not both.")
    if minutes is not None and epochs is not None:
        raise typer.BadParameter("give --minutes or --epochs, not both.")
    for option, value in {"--minutes": minutes, "--grid": grid}.items():
        if value is not None and not value > 0:
            raise typer.BadParameter("it must be more than 0.", param_hint=option)
    merged, ignored, named = (options.parse_map(mapping), options.parse_ignore(ignore), options.parse_names(names))
    from pointsmith.training import front

    options.use_threads(threads)
    with progress_bar("training", 1, logged=True) as bar:
        model = front.train(
            data,
            val=val,
            output=output,
            arch=arch,
            init=init,
            minutes=minutes,
            epochs=epochs,
            grid=grid,
            features=None if features is None else options.split(features),
            names=named,
            map=merged,
            ignore=ignored,
            seed=seed,
            device=device,
            resume=resume,
            overwrite=overwrite,
            progress=lambda share, loss: bar.show(share, f"loss {loss:.3f}"),
        )
    scores = model.record.scores
    if val:
        print_scores(scores["validation"], confusion=False)
    if "start" in scores:
        start, end = (percent(scores[name]["miou"]) for name in ("start", "validation"))
        print(f"validation mIoU: {start} at the start, {end} now")
    print(printable(f"wrote {output}" + ("" if val else " (not scored: there was no --val)")))
