"""The ``napari-fcdd`` command. Heavy imports wait until a subcommand runs, so help is quick."""

import sys

from napari_fcdd.cli.commands import app
from napari_fcdd.cli.console import warn
from napari_fcdd.errors import FcddError, UsageError, describe, is_out_of_memory


def main() -> None:
    """Exit with 0 when done, 1 when some input failed and 2 for wrong usage."""
    try:
        app(prog_name="napari-fcdd")
    except Exception as error:
        if not isinstance(error, FcddError | OSError) and not is_out_of_memory(error):
            raise
        warn(f"Error: {describe(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
