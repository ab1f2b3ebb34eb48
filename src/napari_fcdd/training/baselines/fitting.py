"""Fitting any comparison model, and scoring images that it has not learnt from."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from torch import Tensor

from napari_fcdd.header import BaselineLayout, Calibration, HeldOut
from napari_fcdd.inspection.model import class_score, ready
from napari_fcdd.kinds import KINDS
from napari_fcdd.models.backbones import Backbone
from napari_fcdd.models.baselines import kinds
from napari_fcdd.models.baselines.base import Baseline
from napari_fcdd.models.baselines.deciders import Described, Hypersphere
from napari_fcdd.models.baselines.descriptors import WORDS, BagOfFeatures, greys
from napari_fcdd.models.baselines.nets import Autoencoder, Learner, SparseCode
from napari_fcdd.models.device import uses_bf16
from napari_fcdd.models.heads import Standardise
from napari_fcdd.progress import Listener, track
from napari_fcdd.recipe import Recipe
from napari_fcdd.training.baselines.deciders import fit_decider
from napari_fcdd.training.baselines.learners import descend, fit_learner, pixels_of
from napari_fcdd.training.cache import checksum
from napari_fcdd.training.epochs import Task
from napari_fcdd.training.items import Item
from napari_fcdd.training.losses import defect_loss
from napari_fcdd.training.survey import Outcome, Survey

_WORD_IMAGES = 100


def fit_baseline(
    backbone: Callable[[], Backbone], survey: Survey, recipe: Recipe, listener: Listener
) -> tuple[BaselineLayout, Baseline, Outcome]:
    scores = not KINDS[recipe.model].learns.startswith("classes") or len(survey.classes) == 1
    layout = BaselineLayout(backbone=backbone().name if recipe.backbone else "", scores=scores)
    network = ready(kinds.build(recipe, len(survey.classes), backbone))
    fitting = _Fitting(survey, recipe, listener)
    if isinstance(network, Described):
        outputs, embeddings = fitting.described(network)
    else:
        assert isinstance(network, Learner)
        outputs, embeddings = fitting.learner(network)

    items, unseen, values = survey.items, fitting.unseen, {}
    if survey.good:
        good = survey.classes.index(survey.good)
        values = {
            n: float(outputs[n, 0]) if scores else class_score(outputs[n], good) for n in unseen
        }
    calibration = Calibration(
        good=tuple(value for n, value in values.items() if items[n].good),
        defective=tuple(value for n, value in values.items() if not items[n].good),
        held_out=fitting.held_out,
    )
    held_out = {
        items[n].fingerprint: HeldOut(score=v) for n, v in values.items() if fitting.held_out
    }
    return layout, network, Outcome(calibration, calibration, embeddings, fitting.stopped, held_out)


class _Fitting:
    """Each way of fitting returns every image's outputs and embedding, and notes the `unseen`."""

    def __init__(self, survey: Survey, recipe: Recipe, listener: Listener) -> None:
        self._survey, self._recipe, self._listener = survey, recipe, listener
        self._task = Task(survey)
        self._good = torch.tensor([item.good for item in survey.items])
        self.unseen = list(range(len(survey.items)))
        self.held_out, self.stopped = True, False

    def learner(self, network: Learner) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(network, Autoencoder):
            self._task.limit_to(self._good)
        self.stopped = fit_learner(network, self._survey, self._task, self._recipe, self._listener)
        self._note_unseen()
        items = track(self._survey.items, "Choosing the threshold", self._listener)
        passes = (network.run(self._batch(item))[:2] for item in items)
        outputs, embeddings = (torch.cat(parts).cpu() for parts in zip(*passes, strict=True))
        if isinstance(network, Autoencoder):
            network.usual.fill_(max(float(outputs[self._good].median()), 1e-12))
            outputs /= float(network.usual)
        return outputs.double().numpy(), embeddings.numpy()

    def described(self, network: Described) -> tuple[np.ndarray, np.ndarray]:
        raw = self._describe(network)
        standard = Standardise(raw.shape[1]).to(raw.device)
        standard.fit(raw)
        widths = torch.tensor(getattr(network.descriptor, "widths", [raw.shape[1]]))
        share = (widths * len(widths)).rsqrt().repeat_interleave(widths).to(raw.device)
        network.scale.keep(mean=standard.mean, factor=standard.scale * share)
        features, decider, outputs = network.scaled(raw), network.decider, None
        if isinstance(decider, Hypersphere):

            def losses(indices: Tensor, training: bool) -> Tensor:
                anomaly = decider(features[indices])[:, 0]
                return torch.where(
                    self._good[indices].to(raw.device), anomaly, defect_loss(anomaly)
                )

            self.stopped = descend(
                decider, losses, self._task, self._recipe, self._listener, 64, 50
            )
            self._note_unseen()
        else:
            classes, seed = self._task.truth.numpy(), self._recipe.seed
            outputs = fit_decider(decider, features.cpu().numpy(), classes, seed, self._listener)
            self.held_out = outputs is not None
        outputs = decider(features).cpu().numpy() if outputs is None else outputs
        return outputs.astype(float), raw.cpu().numpy()

    def _describe(self, network: Described) -> Tensor:
        survey, recipe, descriptor = self._survey, self._recipe, network.descriptor
        if isinstance(descriptor, SparseCode):
            self.stopped = fit_learner(
                descriptor.autoencoder, survey, self._task, recipe, self._listener
            )
        elif isinstance(descriptor, BagOfFeatures):
            some = survey.items[:: 1 + len(survey.items) // _WORD_IMAGES]
            grey = (
                greys(self._batch(item))[0] for item in track(some, "Finding words", self._listener)
            )
            local = torch.cat(list(map(descriptor.local, grey))).numpy()
            clusters = MiniBatchKMeans(min(WORDS, len(local)), random_state=recipe.seed).fit(local)
            descriptor.keep(words=clusters.cluster_centers_)
        weights = descriptor.state_dict()
        identity = (
            type(descriptor).__name__,
            checksum(weights) if weights else recipe.model,
            uses_bf16(),
        )

        def features(item: Item) -> Tensor:
            entry = survey.cache.get(
                (identity, item.key), lambda: {"x": descriptor(self._batch(item))}
            )
            return entry["x"].clone()

        rows = [
            features(item) for item in track(survey.items, "Computing features", self._listener)
        ]
        return torch.cat(rows).to(network.scale.array("mean").device)

    def _batch(self, item: Item) -> Tensor:
        return pixels_of(self._survey, item)[None].contiguous(memory_format=torch.channels_last)

    def _note_unseen(self) -> None:
        task = self._task
        learnt = set(task.training.tolist()) - set(task.validation.tolist())
        self.unseen, self.held_out = [n for n in self.unseen if n not in learnt], task.held_out
