"""The subcommands that make models."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import napari_fcdd as nf
from napari_fcdd.cli.console import present, print_table, progress_bar, warn
from napari_fcdd.cli.options import (
    CropImage,
    Data,
    Good,
    Json,
    Masks,
    ModelFile,
    Output,
    Report,
    Targets,
    with_recipe,
)
from napari_fcdd.data.files import check_writable
from napari_fcdd.kinds import KINDS
from napari_fcdd.methods import comma_list
from napari_fcdd.recipe import NORMALISATIONS, RULE_HELP, Rule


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
    check_writable(output, targets, crop_image, settings.get("weights"))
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
    present(evaluation, as_json, report)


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
    check_writable(output, file)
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


def export(model: ModelFile, output: Output) -> None:
    """Write one ONNX file, with the preprocessing and the threshold inside."""
    check_writable(output, model)
    with progress_bar() as bar:
        nf.export(nf.load(model), output, progress=bar)
    print(f"Saved {output}.")
