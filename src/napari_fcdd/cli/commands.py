"""The subcommands: thin doors to the functions of `napari_fcdd`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import napari_fcdd as nf
from napari_fcdd.cli import project
from napari_fcdd.cli.console import print_table, progress_bar, warn
from napari_fcdd.cli.options import (
    CropImage,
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
    with_recipe,
)
from napari_fcdd.data.files import FIGURE_SUFFIXES, check_writable
from napari_fcdd.kinds import KINDS
from napari_fcdd.methods import METHODS, comma_list
from napari_fcdd.recipe import NORMALISATIONS, RULE_HELP, Rule

app = typer.Typer(
    help="Find minute defects at full resolution, and see why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(project.app, name="project")


@app.command()
def demo() -> None:
    """Open napari, train on a synthetic sample and show its heat map."""
    try:
        import qtpy  # noqa: F401
    except ImportError as error:
        raise nf.UsageError('The window needs Qt: pip install "napari[pyqt6]"') from error
    from napari_fcdd.gui.plugin import run_demo

    run_demo()


@app.command()
@with_recipe
def train(
    data: Data,
    output: Output,
    masks: Masks = None,
    targets: Targets = None,
    good: Good = None,
    crop_image: CropImage = None,
    **settings: Any,
) -> None:
    """Train a model and save it as one file."""
    check_writable(output)
    with progress_bar() as bar:
        model = nf.train(
            data,
            masks=masks,
            targets=targets,
            good=good,
            crop_image=crop_image,
            progress=bar,
            **settings,
        )
    if model.header.stopped:
        warn("Stopped by hand; keeping the best epoch so far.")
        if output.exists():  # an interrupted run never replaces a finished one
            output = output.with_stem(f"{output.stem}-stopped")
    model.save(output)
    for note in model.header.notes:
        warn(note)
    header, count = model.header, len(model.header.fingerprints)
    print(f"Saved {output}: {header.title}, {count} images, {header.training_seconds:.0f} s.")


@app.command()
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


@app.command()
def export(model: ModelFile, output: Output) -> None:
    """Write one ONNX file, with the preprocessing and the threshold inside."""
    if output.resolve() == model.resolve():
        raise nf.UsageError(f"{output}: is the model itself; choose another output.")
    with progress_bar() as bar:
        nf.export(nf.load(model), output, progress=bar)
    print(f"Saved {output}.")


@app.command()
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
    _present(evaluation, as_json, report)


@app.command()
@with_recipe
def crossval(
    data: Data,
    folds: Annotated[int, Option(min=2, help="How many models to train.")] = 5,
    group: Annotated[
        str | None,
        Option(help="Keep images together: 'folder', or a regular expression on their names."),
    ] = None,
    masks: Masks = None,
    targets: Targets = None,
    good: Good = None,
    as_json: Json = False,
    report: Report = None,
    crop_image: CropImage = None,
    **settings: Any,
) -> None:
    """Measure a recipe by cross-validation, where there are too few images for a test set."""
    check_writable(report)
    settings |= {"masks": masks, "targets": targets, "good": good, "crop_image": crop_image}
    with progress_bar() as bar:
        evaluation = nf.cross_validate(data, folds=folds, group=group, progress=bar, **settings)
    _present(evaluation, as_json, report)


@app.command()
@with_recipe
def compare(
    training: Annotated[Path, Argument(metavar="TRAIN", exists=True, help="Labelled images.")],
    test: Annotated[Path, Argument(metavar="TEST", exists=True, help="Others, to measure on.")],
    models: Annotated[str, Option(metavar="KIND[:BACKBONE],...", help=f"Of {', '.join(KINDS)}.")],
    masks: Masks = None,
    good: Good = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the models in this folder.")
    ] = None,
    as_json: Json = False,
    report: Report = None,
    crop_image: CropImage = None,
    **settings: Any,
) -> None:
    """Train several models on one split, and measure each on the same test images."""
    check_writable(report)
    check_writable(output and output / "model.fcdd")
    settings |= {"masks": masks, "good": good, "crop_image": crop_image, "output": output}
    with progress_bar() as bar:
        league = nf.compare(training, test, comma_list(models), progress=bar, **settings)
    failed = [row for row in league.rows if row.error]
    for row in failed:
        warn(f"{row.name}: {row.error}")
    if as_json:
        print(json.dumps(league.figures(), allow_nan=False))
    else:
        print_table(*league.table())
    if report:
        league.write_report(report)
    raise typer.Exit(1 if failed else 0)


@app.command()
def threshold(
    model: ModelFile,
    output: Output,
    rule: Annotated[Rule | None, Option(help=RULE_HELP)] = None,
    rate: Annotated[float, Option(help="Percent, for false-rejects and misses.")] = 2,
    value: Annotated[float | None, Option(help="The threshold itself, instead of a rule.")] = None,
) -> None:
    """Save a model with another threshold, without training again."""
    choice = rule or value
    if choice is None or (rule and value is not None):
        raise nf.UsageError("Give either --rule or --value.")
    changed = nf.load(model).with_threshold(choice, rate=rate)
    changed.save(output)
    print(f"Saved {output} with threshold {changed.threshold:.4g}.")


@app.command()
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

    check_writable(output)
    as_map, methods = output.suffix.lower() in (".tif", ".tiff"), comma_list(method)
    if (as_map and len(methods) > 1) or not (as_map or output.suffix.lower() in FIGURE_SUFFIXES):
        raise nf.UsageError("Write one method's map to a .tif, or several to a .png, .pdf or .svg.")
    if output.resolve() == image.resolve():
        raise nf.UsageError(f"{output}: is the image itself; choose another output.")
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


@app.command()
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


@app.command("import")
def import_model(
    file: Annotated[Path, Argument(help="Weights (.safetensors, .pt, .pth) or an .onnx file.")],
    output: Output,
    classes: Annotated[str, Option(help="The outputs' names in order, with commas.")] = "",
    backbone: Annotated[str | None, Option(help="The architecture of the weights.")] = None,
    size: Annotated[int | None, Option(min=1, help="The side of the square input.")] = None,
    normalisation: Annotated[
        str | None, Option(help=f"What the network expects: {', '.join(NORMALISATIONS)}.")
    ] = None,
    good: Good = None,
) -> None:
    """Turn a classifier made elsewhere into a model file."""
    model = nf.import_model(
        file,
        classes=comma_list(classes),
        backbone=backbone,
        size=size,
        normalisation=normalisation,
        good=good,
    )
    model.save(output)
    print(f"Saved {output}: {model.header.title}.")


def _present(evaluation: "nf.Evaluation", as_json: bool, report: Path | None) -> None:
    from napari_fcdd.evaluation.report import table

    for error in evaluation.errors:
        warn(error)
    if as_json:
        print(json.dumps(evaluation.metrics, allow_nan=False))
    else:
        print(*evaluation.headline(), "", sep="\n")
        print_table(["Figure", "Value"], table(evaluation).items())
    if report:
        nf.write_report(evaluation, report)
    raise typer.Exit(1 if evaluation.errors else 0)
