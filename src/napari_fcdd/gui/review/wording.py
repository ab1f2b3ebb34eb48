"""What the Review page says about the queue and the image on screen."""

from napari_fcdd.data.result import GOOD
from napari_fcdd.gui.review.review import Review


def about_queue(review: Review) -> str:
    place = "" if review.place is None else f"{review.place + 1} of "
    pending = review.scoring.pending
    return f"{place}{len(review.queue):,}" + f", {pending:,} to score" * (pending > 0)


def about_image(review: Review) -> str:
    """Two lines: what is known of it, and what the model says or the user might do next."""
    entry = review.current
    if entry is None:
        return "Add images under 'Images, import and export'."
    card, result = review.card(entry), review.result
    first = f"{entry.name}: {card.label or 'unlabelled'}"
    if review.canvas.entry is not entry:
        return f"{first}\nNot on screen yet."
    if review.workspace.model is None:
        return f"{first}\nLabel good images, or paint sound areas as acceptable; then train."
    if result is None:
        return f"{first}\nInspecting…"
    if result.problem:
        return f"{first}\n{result.problem}: {result.reason}"
    said = f"Model: {result.verdict}, {result.score:.3g}"
    if card.score and card.score.held_out:
        said += f" ({card.score.value:.3g} if held out)"
    if review.measuring.busy:
        return f"{first}\n{said}; measuring…"
    if review.proposals:
        said += f"; region {review.chosen + 1} of {len(review.proposals)}"
    elif card.label not in (None, GOOD) and not entry.painted:
        said += "; paint the defect"
    return f"{first}\n{said}."
