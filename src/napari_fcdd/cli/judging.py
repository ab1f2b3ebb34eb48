"""The subcommands that apply a model to images."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import napari_fcdd as nf
from napari_fcdd.cli.console import present, print_table, progress_bar, warn
from napari_fcdd.cli.options import (
    Data,
    FillOption,
    Good,
    Json,
    Masks,
    ModelFile,
    Output,
    Report,
    Stride,
    Targets,
    Window,
)
from napari_fcdd.data.files import FIGURE_SUFFIXES, check_writable
from napari_fcdd.methods import METHODS, comma_list


def predict(
    model: ModelFile,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Images, or folders of them.")],
    output: Output,
    maps: Annotated[bool, Option("--maps", help="Also write each heat map as a TIFF.")] = False,
    overlays: Annotated[
        bool, Option("--overlays", help="Also write each image with its map on it.")
    ] = False,
    pixel_size: Annotated[float | None, Option(help="µm per pixel; else as the files say.")] = None,
    watch: Annotated[bool, Option("--watch", help="Go on with new files, until Ctrl-C.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use a Dask cluster.")] = None,
) -> None:
    """Inspect images, and write tables and a report. A run that was cut short is resumed."""
    from napari_fcdd.data.result import tally_text

    options: dict[str, Any] = {"maps": maps, "overlays": overlays, "pixel_size": pixel_size}
    options |= {"watch": watch, "scheduler": scheduler, "on_error": warn}
    with progress_bar() as bar:
        verdicts = nf.predict_files(nf.load(model), inputs, output, progress=bar, **options)
    print(f"{tally_text(verdicts)}. See {output / 'results.csv'}.")
    raise typer.Exit(1 if verdicts["error"] else 0)


def evaluate(
    model: ModelFile,
    data: Data,
    masks: Masks = None,
    targets: Targets = None,
    good: Good = None,
    as_json: Json = False,
    report: Report = None,
) -> None:
    """Measure a model on labelled images that it did not train on."""
    check_writable(report)
    with progress_bar() as bar:
        evaluation = nf.evaluate(
            nf.load(model), data, masks=masks, targets=targets, good=good, progress=bar
        )
    present(evaluation, as_json, report)


def explain(
    model: ModelFile,
    image: Annotated[Path, Argument(metavar="IMAGE")],
    output: Annotated[
        Path, Option("--output", "-o", help="A .tif of the map, or a figure: .png, .pdf, .svg.")
    ],
    method: Annotated[
        str | None, Option(help=f"Of {', '.join(METHODS)}; for a figure several, with commas.")
    ] = None,
    target: Annotated[
        str | None, Option(help="The class to explain; else the likeliest defect.")
    ] = None,
    stage: Annotated[
        str | None, Option(help="The network's stage for a CAM; else the last.")
    ] = None,
    area: Annotated[
        tuple[int, int, int, int] | None, Option(help="Top, left, height and width to explain.")
    ] = None,
    window: Window = None,
    stride: Stride = None,
    fill: FillOption = None,
) -> None:
    """Write an explainer's map at the image's size."""
    from napari_fcdd.data.maps import save_map

    check_writable(output, image)
    as_map, methods = output.suffix.lower() in (".tif", ".tiff"), comma_list(method)
    if (as_map and len(methods) > 1) or not (as_map or output.suffix.lower() in FIGURE_SUFFIXES):
        raise nf.UsageError("Write one method's map to a .tif, or several to a .png, .pdf or .svg.")
    loaded = nf.load(model)
    options: dict[str, Any] = {"window": window, "stride": stride, "fill": fill}
    with progress_bar() as bar:
        found = [
            nf.explain(
                loaded, image, name, target=target, stage=stage, area=area, progress=bar, **options
            )
            for name in methods or [""]
        ]
    if as_map:
        save_map(output, found[0].cells, found[0].geometry)
    else:
        nf.save_figure(image, found, output)
    print(f"Saved {output}.")


def rank(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="One model file or more.")],
    data: Data,
    methods: Annotated[str | None, Option(help="Those to rank, with commas; else all.")] = None,
    masks: Masks = None,
    targets: Targets = None,
    good: Good = None,
    limit: Annotated[int | None, Option(min=1, help="Use at most this many images.")] = None,
    deletion: Annotated[bool, Option(help="Run the deletion test.")] = True,
    window: Window = None,
    stride: Stride = None,
    fill: FillOption = None,
    as_json: Json = False,
) -> None:
    """Measure explainers over a folder's defective images."""
    options: dict[str, Any] = {"masks": masks, "targets": targets, "good": good, "limit": limit}
    options |= {"deletion": deletion, "window": window, "stride": stride, "fill": fill}
    with progress_bar() as bar:
        comparison = nf.rank_explainers(
            [nf.load(m) for m in models], data, comma_list(methods), progress=bar, **options
        )
    for error in comparison.errors:
        warn(error)
    if as_json:
        print(
            json.dumps({key: getattr(comparison, key) for key in ("images", "rows", "correlation")})
        )
    else:
        print(f"Over {comparison.images} defective images:")
        print_table(*comparison.table())
    raise typer.Exit(1 if comparison.errors else 0)
