"""Small building blocks of the pages."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from magicgui import widgets
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import (
    QFileDialog,
    QGridLayout,
    QHeaderView,
    QLabel,
    QSizePolicy,
    QStyledItemDelegate,
)
from superqt import QCollapsible

from napari_fcdd.gui import recent
from napari_fcdd.gui.workspace import Workspace

_LABEL_WIDTH = 84


class Page(widgets.Container):
    """One step. Its buttons are off, and say why, while a job runs or no model is there."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(labels=False)
        self.workspace = workspace
        self._actions: list[tuple[widgets.PushButton, str, bool]] = []
        self.margins = (2, 6, 2, 2)
        for signal in (workspace.runner.started, workspace.runner.ended, workspace.model_changed):
            signal.connect(self._enable_actions)

    def action(
        self, text: str, tooltip: str, act: Callable[[], None], *, needs_model: bool = True
    ) -> widgets.PushButton:
        button = self.tool(text, tooltip, act)
        self._actions.append((button, tooltip, needs_model))
        self._enable_actions()
        return button

    def tool(self, text: str, tooltip: str, act: Callable[[], None]) -> widgets.PushButton:
        """A button that starts no job, and so works at all times."""

        def clicked() -> None:
            with self.workspace.reporting():
                act()

        button = widgets.PushButton(text=text, tooltip=tooltip)
        button.changed.connect(clicked)
        return button

    def fill(self, *parts: widgets.Widget) -> None:
        self.extend(parts)
        self.native.layout().addStretch()

    def ask_save(self, title: str, name: str, patterns: str = "") -> Path | None:
        """Ask where to write a file like `name`; the dialog itself confirms overwriting."""
        suffix = Path(name).suffix
        start = str(Path(recent.start_folder(title), name))
        dialog = QFileDialog(self.native, title, start, patterns or f"*{suffix}")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(suffix)
        if not dialog.exec():
            return None
        recent.chosen(title, (path := Path(dialog.selectedFiles()[0])).parent)
        return path

    def ask_file(self, title: str, patterns: str = "") -> Path | None:
        chosen, _ = QFileDialog.getOpenFileName(
            self.native, title, recent.start_folder(title), patterns
        )
        if chosen:
            recent.chosen(title, Path(chosen).parent)
        return Path(chosen) if chosen else None

    def ask_folder(self, title: str) -> Path | None:
        if chosen := QFileDialog.getExistingDirectory(
            self.native, title, recent.start_folder(title)
        ):
            recent.chosen(title, Path(chosen))
        return Path(chosen) if chosen else None

    def _enable_actions(self) -> None:
        for button, tooltip, needs_model in self._actions:
            obstacle = (
                "Train or load a model first." if needs_model and not self.workspace.model else ""
            )
            obstacle = (
                "Wait for the running job, or cancel it."
                if self.workspace.runner.busy
                else obstacle
            )
            button.enabled, button.tooltip = not obstacle, obstacle or tooltip


class Ticks(widgets.Container):
    """Check boxes in columns."""

    def __init__(self, columns: int) -> None:
        super().__init__(labels=False)
        self.margins = (0, 0, 0, 0)
        self._columns, self._grid = columns, QGridLayout()
        self.native.layout().addLayout(self._grid)
        self.boxes: dict[str, widgets.CheckBox] = {}

    @property
    def ticked(self) -> list[str]:
        return [key for key, box in self.boxes.items() if box.value]

    def offer(self, titles: Mapping[str, str], ticked: Sequence[str]) -> None:
        for box in self.boxes.values():
            box.native.setParent(None)
        self.boxes = {
            key: widgets.CheckBox(text=title.replace("&", "&&"), value=key in ticked)
            for key, title in titles.items()
        }
        for place, box in enumerate(self.boxes.values()):
            self._grid.addWidget(box.native, *divmod(place, self._columns))


def later(
    owner: widgets.Widget, act: Callable[[], None], delay: int, *, restart: bool = False
) -> Callable[[], None]:
    """A trigger that runs `act` once for a burst of calls, and never after `owner` is gone."""
    timer = QTimer(owner.native)
    timer.setSingleShot(True)
    timer.timeout.connect(act)

    def trigger() -> None:
        with suppress(RuntimeError):  # the window has closed
            if restart or not timer.isActive():
                timer.start(delay)

    return trigger


def lead(*buttons: widgets.PushButton) -> None:
    """Mark a page's next step."""
    for button in buttons:
        button.native.setStyleSheet(
            "QPushButton:enabled { background: #1f6fb2; color: white; }"
            "QPushButton:enabled:hover { background: #2b85d0; }"
        )


def text(value: str = "") -> widgets.Label:
    """A wrapping label that never reads a file's name as markup."""
    label = widgets.Label(value=value)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def form(*fields: widgets.Widget) -> widgets.Container:
    container = widgets.Container(widgets=fields)
    container.margins = (0, 0, 0, 0)
    for label in container.native.findChildren(QLabel):
        label.setMinimumWidth(_LABEL_WIDTH)
    return container


def row(*parts: widgets.Widget) -> widgets.Container:
    container = widgets.Container(widgets=parts, layout="horizontal", labels=False)
    container.margins = (0, 0, 0, 0)
    return container


def column(*parts: widgets.Widget) -> widgets.Container:
    container = widgets.Container(widgets=parts, labels=False)
    container.margins = (0, 0, 0, 0)
    return container


def holder(native: Any) -> widgets.Container:
    """Let a Qt widget sit among magicgui's."""
    container = row()
    container.native.layout().addWidget(native)
    return container


def folded(title: str, *parts: widgets.Widget) -> widgets.Container:
    # Its own arrows are black in the dark theme too.
    fold: Any = QCollapsible(f"▸ {title}", expandedIcon=QIcon(), collapsedIcon=QIcon())
    fold.toggled.connect(lambda shown: fold.setText(f"{'▾' if shown else '▸'} {title}"))
    fold.setDuration(0)
    fold.toggleButton().setStyleSheet("text-align: left; border: none; background: transparent;")
    fold.layout().setContentsMargins(0, 0, 0, 0)
    fold.content().layout().setContentsMargins(4, 2, 0, 2)
    for part in parts:
        fold.addWidget(part.native)
    fold.parts = parts  # magicgui's widgets must be kept alive
    fold.collapse(animate=False)
    return holder(fold)


def path_field(
    label: str, tooltip: str, *, mode: Any = "d", filter: str | None = None, hint: str = ""
) -> widgets.FileEdit:
    field = widgets.FileEdit(label=label, tooltip=tooltip, mode=mode, filter=filter, nullable=True)
    field.line_edit.value = ""
    field.line_edit.native.setPlaceholderText(hint)
    field.line_edit.min_width = 60
    field.choose_btn.text = "…"
    field.choose_btn.changed.disconnect()

    @field.choose_btn.changed.connect
    def browse() -> None:
        start = str(path_of(field) or recent.start_folder(label))
        if mode == "d":
            chosen = QFileDialog.getExistingDirectory(field.native, label, start)
        else:
            chosen, _ = QFileDialog.getOpenFileName(field.native, label, start, filter or "")
        if chosen:
            field.line_edit.value = chosen
            recent.chosen(label, Path(chosen) if mode == "d" else Path(chosen).parent)

    return field


def path_of(field: widgets.FileEdit) -> Path | None:
    typed = field.line_edit.value.strip().strip('"')  # Windows copies paths in quotes
    return Path(typed).expanduser() if typed else None


def table(height: int = 150) -> widgets.Table:
    view = widgets.Table()
    view.read_only = True
    view.min_height = view.max_height = height
    view.native.setSelectionBehavior(view.native.SelectionBehavior.SelectRows)
    view.native.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    view.native.setItemDelegate(QStyledItemDelegate(view.native))  # magicgui's reformats numbers
    view.native.setWordWrap(False)
    view.native.verticalHeader().setDefaultSectionSize(22)
    view.visible = False
    return view


def fill_table(view: widgets.Table, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    index = [str(number) for number in range(1, len(rows) + 1)]
    view.value = {"data": [list(cells) for cells in rows], "index": index, "columns": list(columns)}
    view.visible = bool(rows)


def in_dock_words(message: str) -> str:
    """Name the dock's fields where a message names the command's options."""
    fields = {"good": "Good class", "targets": "Values", "model": "Model"}
    return re.sub(
        r"(?<!\S)--([a-z-]+)",
        lambda m: f"'{fields.get(m[1], m[1].replace('-', ' ').capitalize())}'",
        message,
    )
