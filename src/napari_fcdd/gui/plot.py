"""A Matplotlib plot in the dock, in napari's colours."""

from collections.abc import Callable
from typing import Any

from magicgui import widgets
from napari.utils.theme import get_theme
from napari.viewer import Viewer


class Plot(widgets.Container):
    """Hidden until it first draws; Matplotlib is imported only then, so the dock opens quickly."""

    def __init__(self, viewer: Viewer, height: int) -> None:
        super().__init__(labels=False, visible=False)
        self.margins = (0, 0, 0, 0)
        self._viewer, self._height = viewer, height
        self._paint: Callable[[Any], object] | None = None
        self._handlers: dict[str, Callable[[Any], None]] = {}
        self.canvas: Any = None
        viewer.events.theme.connect(self._repaint)

    def on(self, event: str, handler: Callable[[Any], None]) -> None:
        """Handle one of Matplotlib's mouse events."""
        self._handlers[event] = handler

    def draw(self, paint: Callable[[Any], object]) -> None:
        """Clear the plot, and let `paint` fill its axes."""
        if self.canvas is None:
            from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
            from matplotlib.figure import Figure

            self.canvas = FigureCanvasQTAgg(Figure(layout="constrained"))
            self.canvas.setFixedHeight(self._height)
            self.native.layout().addWidget(self.canvas)
            for event, handler in self._handlers.items():
                self.canvas.mpl_connect(event, handler)
        self._paint = paint
        self._repaint()
        self.visible = True

    def _repaint(self) -> None:
        if self._paint is None:
            return
        import matplotlib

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
