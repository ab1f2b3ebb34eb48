"""The folders that the user chose last, kept from one day to the next."""

from pathlib import Path

from qtpy.QtCore import QSettings

from napari_fcdd.data.files import cache_folder


def _settings() -> QSettings:
    return QSettings(str(cache_folder() / "recent.ini"), QSettings.Format.IniFormat)


def remember(purpose: str, path: Path) -> None:
    _settings().setValue(purpose, str(path.absolute()))


def recall(purpose: str) -> Path | None:
    stored = _settings().value(purpose)
    return Path(stored) if isinstance(stored, str) else None


def start_folder(purpose: str) -> str:
    """Where a file dialog should open."""
    return str(recall(purpose) or recall("any") or Path.home())


def chosen(purpose: str, folder: Path) -> None:
    remember(purpose, folder)
    remember("any", folder.parent)
