"""The errors that users can cause and mend. Their messages name the file and the cause."""

import traceback
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError


class FcddError(Exception):
    """Base of every error that is shown without a traceback."""


class InputError(FcddError):
    """A file or array cannot be used."""


class NoMasksError(InputError):
    """A folder of masks matches none of the images."""


class UsageError(FcddError):
    """The settings are incomplete or contradict each other."""


def is_out_of_memory(error: BaseException) -> bool:
    # Torch reports a failed allocation as a RuntimeError.
    signs = ("allocate memory", "out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def describe(error: BaseException) -> str:
    """Put any failure into one line for a user."""
    if isinstance(error, FcddError):
        return str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join([*map(str, first["loc"]), first["msg"]])
    if is_out_of_memory(error):
        return "Out of memory. Close other programs, or choose a smaller backbone or batch."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


def outcome(job: Callable[[], Any]) -> tuple[str, Any]:
    """``done`` with the answer, ``cancelled``, or ``failed`` with a message and any traceback."""
    try:
        return "done", job()
    except Exception as error:
        details = "" if isinstance(error, FcddError | OSError) else traceback.format_exc()
        return "failed", (describe(error), details)
    except BaseException:  # what a listener raises to cancel
        return "cancelled", None
