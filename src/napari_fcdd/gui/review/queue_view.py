"""The queue as a gallery. Only the cards in sight are drawn, so its length does not matter."""

import html
from typing import Any

from qtpy.QtCore import QAbstractListModel, QModelIndex, QRect, QSize, Qt
from qtpy.QtGui import QColor, QPainter, QPen
from qtpy.QtWidgets import QListView, QStyledItemDelegate

from napari_fcdd.data.colours import DEFECT_COLOUR, DOUBT_COLOUR, GOOD_COLOUR
from napari_fcdd.data.result import DEFECT, GOOD
from napari_fcdd.gui.review.pictures import THUMBNAIL, Thumbnails
from napari_fcdd.gui.review.review import Review

_LINE = 14
_CARD = QSize(THUMBNAIL[0] + 10, THUMBNAIL[1] + 2 * _LINE + 8)


class QueueView(QListView):
    def __init__(self) -> None:
        super().__init__()
        self.review: Review | None = None
        self.thumbnails = Thumbnails()
        self._rows = _Rows(self)
        self.setModel(self._rows)
        self.setItemDelegate(_CardPainter(self))
        self.setFlow(QListView.Flow.LeftToRight)
        self.setUniformItemSizes(True)
        self.setHorizontalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setFixedHeight(_CARD.height() + 20)
        self.thumbnails.made.connect(self.redraw)
        self.clicked.connect(self._open)

    def attach(self, review: Review | None) -> None:
        self.review = review
        self.thumbnails.forget_requests()
        self._reset()
        if review:
            review.restacked.connect(self._reset)
            review.moved.connect(self._follow)
            review.changed.connect(self.redraw)

    def redraw(self) -> None:
        self.viewport().update()  # type: ignore[union-attr]

    def wheelEvent(self, event: Any) -> None:
        bar: Any = self.horizontalScrollBar()
        turned = event.angleDelta().y() or event.angleDelta().x()
        bar.setValue(bar.value() - turned * _CARD.width() // 120)

    def _reset(self) -> None:
        self._rows.beginResetModel()
        self._rows.count = len(self.review.queue) if self.review else 0
        self._rows.endResetModel()
        self._follow()

    def _follow(self) -> None:
        if self.review and self.review.place is not None:
            self.scrollTo(
                self._rows.index(self.review.place), QListView.ScrollHint.PositionAtCenter
            )
        self.redraw()

    def _open(self, index: QModelIndex) -> None:
        assert self.review
        self.review.show(self.review.queue[index.row()])


class _Rows(QAbstractListModel):
    count = 0

    def __init__(self, view: QueueView) -> None:
        super().__init__(view)
        self._view = view

    def rowCount(self, parent: Any = None) -> int:
        return self.count

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        if role == Qt.ItemDataRole.ToolTipRole and self._view.review:
            return f"<qt>{html.escape(self._view.review.queue[index.row()].name)}</qt>"
        return None


class _CardPainter(QStyledItemDelegate):
    def __init__(self, view: QueueView) -> None:
        super().__init__(view)
        self._view = view

    def sizeHint(self, option: Any, index: QModelIndex) -> QSize:
        return _CARD

    def paint(self, painter: QPainter | None, option: Any, index: QModelIndex) -> None:
        review = self._view.review
        if not (review and painter):
            return
        entry = review.queue[index.row()]
        card, box = review.card(entry), option.rect.adjusted(4, 4, -4, -4)
        painter.save()
        if picture := self._view.thumbnails.get(review.project.path_of(entry)):
            spare = QSize(*THUMBNAIL) - picture.size()
            painter.drawImage(box.x() + spare.width() // 2, box.y() + spare.height() // 2, picture)
        if entry is review.current:
            painter.setPen(QPen(option.palette.text().color(), 2))
            painter.drawRoundedRect(option.rect.adjusted(1, 1, -1, -1), 3, 3)
        font = painter.font()
        font.setPixelSize(_LINE - 3)
        painter.setFont(font)
        value = card.score and card.score.value
        colour = {GOOD: GOOD_COLOUR, DEFECT: DEFECT_COLOUR}.get(card.verdict, DOUBT_COLOUR)
        said = f"{'' if value is None else f'{value:.2g}'} {card.reason or card.verdict}"
        known = (f"label: {card.label}" if card.label else "unlabelled") + " ✓" * entry.complete
        lines = (said.strip(), QColor(colour)), (known, option.palette.text().color())
        for number, (words, ink) in enumerate(lines):
            line = QRect(box.x(), box.y() + THUMBNAIL[1] + number * _LINE, box.width(), _LINE)
            painter.setPen(ink)
            fitted = painter.fontMetrics().elidedText(
                words, Qt.TextElideMode.ElideRight, box.width()
            )
            painter.drawText(line, Qt.AlignmentFlag.AlignCenter, fitted)
        painter.restore()
