"""The ``project`` subcommands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import napari_fcdd as nf
from napari_fcdd.cli.console import progress_bar
from napari_fcdd.cli.options import Good, Masks, Output
from napari_fcdd.methods import LabelFormat

app = typer.Typer(help="Keep labels, annotations and models in a project.", no_args_is_help=True)

Folder = Annotated[Path, Argument(metavar="PROJECT", help="The project's folder.")]


@app.command()
def add(
    folder: Folder,
    images: Annotated[
        Path, Argument(metavar="IMAGES", exists=True, help="Unsorted, or in classes.")
    ],
    masks: Masks = None,
    good: Good = None,
) -> None:
    """Add images to a project, which is made if it does not exist."""
    from napari_fcdd.data.manifest import is_project
    from napari_fcdd.project.intake import check_apart

    check_apart(folder, images)
    with nf.Project(folder) if is_project(folder) else nf.Project.create(folder) as project:
        added = project.add(images, masks=masks, good=good)
    print(
        f"Added {len(added)} image(s), {sum(e.split == 'test' for e in added)} of them for testing."
    )


@app.command("import")
def import_labels(
    folder: Folder,
    source: Annotated[Path, Argument(metavar="LABELS", help="A file, or a folder of them.")],
    format: Annotated[LabelFormat | None, Option(help="Else told from the files.")] = None,
) -> None:
    """Bring in mask images, or COCO, LabelMe or YOLO labels. Earlier strokes stay."""
    with nf.Project(folder) as project, progress_bar() as bar:
        said = nf.import_labels(project, source, format, progress=bar)
    print(said)


@app.command()
def export(
    folder: Folder, output: Output, format: Annotated[LabelFormat, Option()] = "masks"
) -> None:
    """Write the labels into a new folder."""
    with nf.Project(folder) as project, progress_bar() as bar:
        said = nf.export_labels(project, output, format, progress=bar)
    print(said)


@app.command()
def relocate(folder: Folder, place: Annotated[Path, Argument(metavar="IMAGES")]) -> None:
    """Name the new place of a folder of images that has moved."""
    with nf.Project(folder) as project:
        project.saver.check()
        project.relocate(place)
    print(f"Found the images in {place}.")
