from napari_fcdd.data.manifest import Entry
from napari_fcdd.project.queue import Card, arrange
from napari_fcdd.project.scores import Score, compare

IMAGES = {
    "plain": ("good", Score(value=0.01, trained_on=True)),
    "near": (None, Score(value=0.9, strangeness=0.2)),
    "alarm": ("good", Score(value=9, trained_on=True)),
    "odd": (None, Score(value=0.01, problem="unfamiliar", strangeness=3)),
    "miss": ("crack", Score(value=0.3, trained_on=True)),
    "found": (None, Score(value=5, strangeness=0.6)),
    "waiting": (None, None),
    "test": ("crack", Score(value=0.001)),
}


def order(name):
    cards = [
        Card(Entry(id=1, folder=0, name=n, split="test" if n == "test" else "train"), *known, 1)
        for n, known in IMAGES.items()
    ]
    return [card.entry.name for card in arrange(cards, name)]


def test_orders():
    assert " ".join(order("Most worth a look")) == "miss alarm odd near found waiting plain"
    assert order("Probably mislabelled") == ["alarm", "miss", "plain"]
    assert order("Unlike anything seen") == ["odd", "found", "near"]
    assert order("Near the threshold")[:2] == ["near", "miss"]
    assert [order(name) for name in ("Misses", "False alarms", "Test images")] == [
        ["miss"], ["alarm"], ["test"],
    ]  # fmt: skip


def test_two_models_are_compared_only_on_images_that_neither_trained_on():
    classes = {1: "good", 2: "good", 3: "crack", 4: "crack", 5: "good"}
    old = {n: Score(value=value) for n, value in {1: 2, 2: 0, 3: 0, 4: 0, 5: 0}.items()}
    new = {n: Score(value=value) for n, value in {1: 2, 2: 4, 3: 0}.items()}
    new |= {4: Score(value=9, trained_on=True), 5: Score(value=0, problem="unfamiliar")}
    change = compare(classes, (old, 1), (new, 3))
    assert (change.images, change.fixed, change.newly_wrong) == (4, [1], [2, 5])
    assert (change.wrong_before, change.wrong_now) == (2, 3)
