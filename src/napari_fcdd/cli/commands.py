"""The subcommands: thin doors to the functions of `napari_fcdd`."""

import typer

import napari_fcdd as nf
from napari_fcdd.cli import judging, making, project

app = typer.Typer(
    help="Find minute defects at full resolution, and see why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def demo() -> None:
    """Open napari, train on a synthetic sample and show its heat map."""
    try:
        import qtpy  # noqa: F401
    except ImportError as error:
        raise nf.UsageError('The window needs Qt: pip install "napari[pyqt6]"') from error
    from napari_fcdd.gui.plugin import run_demo

    run_demo()


app.command()(making.train)
app.command()(judging.predict)
app.command()(judging.evaluate)
app.command()(judging.explain)
app.command()(judging.rank)
app.command()(making.compare)
app.command()(making.crossval)
app.command()(making.threshold)
app.command("import")(making.import_model)
app.command()(making.export)
app.add_typer(project.app, name="project")
