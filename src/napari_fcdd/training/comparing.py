"""Training several models on one split, and measuring each on the same test images."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fcdd.data.dataset import DataLike, Split, open_dataset
from napari_fcdd.data.files import PathLike
from napari_fcdd.data.samples import Dataset
from napari_fcdd.errors import NoMasksError, UsageError, describe
from napari_fcdd.evaluation.embedding import tsne
from napari_fcdd.evaluation.league import League, Row
from napari_fcdd.inspection.testing import evaluate
from napari_fcdd.kinds import KINDS, PAPER, PRESET_KINDS
from napari_fcdd.progress import Listener, Progress, silent
from napari_fcdd.recipe import PER_MODEL
from napari_fcdd.training import workflow


def compare(
    train: DataLike,
    test: DataLike,
    models: Sequence[str],
    *,
    masks: PathLike | None = None,
    good: str | None = None,
    output: PathLike | None = None,
    progress: Listener = silent,
    **settings: Any,
) -> League:
    """A model that fails gets a row with its `error`, and the others go on.

    Parameters
    ----------
    models
        Each is a kind, or ``kind:backbone``.
    masks
        Of the training images, the test images or both.
    output
        A folder in which each model is saved as soon as it is trained.
    **settings
        Those of `train`. Each goes to the models that it means something to.
    """
    names = list(dict.fromkeys(models))
    for kind in [name.partition(":")[0] for name in names or [""]]:
        if kind not in KINDS:
            raise UsageError(f"There is no model '{kind}'. Choose from: {', '.join(KINDS)}.")
    if given := [name for name in PER_MODEL if settings.get(name)]:
        raise UsageError(f"Compared models cannot share '{given[0]}'; write kind:backbone.")
    training, testing = _open(train, test, masks, good)
    league = League([])
    for number, name in enumerate(names, 1):

        def listener(step: Progress, title: str = f"{name} ({number} of {len(names)})") -> None:
            progress(replace(step, stage=f"{title}: {step.stage}", partial=None, stoppable=False))

        row = Row(name)
        try:
            model = workflow.train(training, progress=listener, **_settings_for(name, settings))
            if model.header.stopped:
                raise KeyboardInterrupt
            if output:
                model.save(Path(output, re.sub(r"[^\w.-]", "_", name) + ".fcdd"))
            evaluation = evaluate(model, testing, progress=listener)
            points = tsne(np.array([case.result.embedding for case in evaluation.cases]))
            row = Row(name, evaluation, len(model.to_bytes()) / 1e6, points, model)
        except Exception as error:
            row.error = describe(error)
        league.rows.append(row)
        progress(Progress("Comparing", number, len(names), partial=row))
    return league


def _settings_for(name: str, shared: dict[str, Any]) -> dict[str, Any]:
    kind, _, backbone = name.partition(":")
    foreign = {"depth", "width"} - KINDS[kind].settings.keys()
    foreign |= (
        {"preset"} if kind not in PRESET_KINDS.get(shared.get("preset", ""), PAPER) else set()
    )
    foreign |= {"fine_tune"} if kind != "cnn" else set()
    own = {key: value for key, value in shared.items() if key not in foreign}
    return own | {"model": kind, "backbone": backbone or None}


def _open(
    train: DataLike, test: DataLike, masks: PathLike | None, good: str | None
) -> list[Dataset]:
    sides: dict[Split, DataLike] = {"train": train, "test": test}
    opened: list[Dataset] = []
    unmatched = False
    for split, data in sides.items():
        named: dict[str, Any] = {"usual": opened[0].good} if opened else {"good": good}
        try:
            opened.append(open_dataset(data, masks=masks, split=split, **named))
        except NoMasksError:
            if unmatched:
                raise
            unmatched = True
            opened.append(open_dataset(data, split=split, **named))
    return opened
