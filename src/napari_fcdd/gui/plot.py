"""A Matplotlib plot in the dock, in napari's colours."""

from collections.abc import Callable
from typing import Any

from magicgui import widgets
from napari.utils.theme import get_theme
from napari.viewer import Viewer
from qtpy.QtCore import QEvent, QObject

from napari_fcdd.gui.controls import later


class _OnPaint(QObject):
    """Qt paints only what is in sight: nothing on another tab, or in a closed fold."""

    def __init__(self, parent: QObject, act: Callable[[], None]) -> None:
        super().__init__(parent)
        self._act = act

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Paint:
            self._act()
        return False


class Plot(widgets.Container):
    """Hidden until it first draws. Matplotlib is slow, so it runs only for a plot in sight."""

    def __init__(self, viewer: Viewer, height: int) -> None:
        super().__init__(labels=False, visible=False)
        self.margins = (0, 0, 0, 0)
        self._viewer = viewer
        self._paint: Callable[[Any], object] | None = None
        self._handlers: dict[str, Callable[[Any], None]] = {}
        self.canvas: Any = None
        self._stale = False
        self.native.setFixedHeight(height)
        self._on_paint = _OnPaint(self.native, later(self, self._repaint, 0))
        self.native.installEventFilter(self._on_paint)
        viewer.events.theme.connect(self._invalidate)

    def on(self, event: str, handler: Callable[[Any], None]) -> None:
        """Handle one of Matplotlib's mouse events."""
        self._handlers[event] = handler

    def draw(self, paint: Callable[[Any], object]) -> None:
        """Clear the plot, and let `paint` fill its axes."""
        self._paint, self.visible = paint, True
        self._invalidate()

    def _invalidate(self) -> None:
        self._stale = True
        self.native.update()

    def _repaint(self) -> None:
        if self._paint is None or not self._stale:
            return
        import matplotlib
        from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
        from matplotlib.figure import Figure

        self._stale = False
        if self.canvas is None:
            self.canvas = FigureCanvasQTAgg(Figure(layout="constrained"))
            self.native.layout().addWidget(self.canvas)
            self.canvas.installEventFilter(self._on_paint)
            for event, handler in self._handlers.items():
                self.canvas.mpl_connect(event, handler)
        theme = get_theme(self._viewer.theme)
        ink, paper = theme.text.as_hex(), theme.background.as_hex()
        inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
        style: Any = dict.fromkeys(inked, ink) | {"axes.facecolor": paper, "font.size": 8}
        style |= {"axes.spines.top": False, "axes.spines.right": False}
        with matplotlib.rc_context(style):
            self.canvas.figure.clear()
            self.canvas.figure.set_facecolor(paper)
            axes = self.canvas.figure.add_subplot()
            axes.tick_params(which="both", colors=ink, labelsize=8)
            self._paint(axes)
        self.canvas.draw_idle()
