"""Options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_fcdd.methods import Fill
from napari_fcdd.recipe import PER_MODEL, Recipe

Data = Annotated[
    Path, Argument(metavar="DATA", exists=True, help="A project, or one folder per class.")
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
Masks = Annotated[Path | None, Option(help="A folder of masks, named as their images.")]
Targets = Annotated[Path | None, Option(help="A CSV of image names and values, for regression.")]
Good = Annotated[str | None, Option(help="The good class, where the names do not tell.")]
CropImage = Annotated[
    Path | None, Option(help="The image that --crop is measured on; else the first one.")
]
Json = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Report = Annotated[Path | None, Option(help="Also write a self-contained HTML page.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]


Window = Annotated[int | None, Option(min=1, help="Occlusion: the window's side, in input pixels.")]
Stride = Annotated[int | None, Option(min=1, help="Occlusion: its step; else half the window.")]
FillOption = Annotated[Fill | None, Option(help="Occlusion: what covers the window.")]


def with_recipe(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's ``**settings`` into one option for each field of the recipe.

    A command that takes ``--models`` names the kinds and their backbones there.
    """
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    settings = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                field.annotation | None,  # type: ignore[operator]
                Option(
                    help=field.description,
                    show_default=field.default is not None and str(field.default),
                    metavar="KIND" if name == "model" else None,
                    rich_help_panel="Recipe",
                ),
            ],
        )
        for name, field in Recipe.model_fields.items()
        if "models" not in signature.parameters or name not in PER_MODEL
    ]
    command.__signature__ = signature.replace(parameters=own + settings)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in own + settings}
    return command
