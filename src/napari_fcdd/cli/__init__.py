"""The ``napari-fcdd`` command. Heavy imports wait until a subcommand runs, so help is quick."""

import atexit
import os
import sys
from contextlib import suppress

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


def launch() -> None:
    """As `main`, but once all else has ended, spare the second that unloading torch takes."""
    status: object = None

    @atexit.register  # first, so that it runs after the threads and the libraries' own handlers
    def leave() -> None:
        with suppress(AttributeError, OSError):  # Python's own exit deals with a closed stream
            sys.stdout.flush()
            sys.stderr.flush()
            if isinstance(status, int):
                os._exit(status)

    try:
        main()
    except SystemExit as stop:
        status = stop.code
        raise
