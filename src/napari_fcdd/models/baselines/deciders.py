"""From (N, D) features to outputs. Scikit-learn fits them; only their arrays are kept."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fcdd.models.baselines.base import Baseline, Fitted, Pass
from napari_fcdd.models.heads import pseudo_huber

SHARPNESS = 3  # logits per unit of an SVM's margin


class Svm(Fitted):
    """One RBF machine per class or, fitted to good images alone, a one-class machine."""

    def __init__(self) -> None:
        super().__init__("vectors", "weights", "intercepts", "gamma")

    def forward(self, features: Tensor) -> Tensor:
        exponents = -self.array("gamma") * torch.cdist(features, self.array("vectors")).square()
        weights, intercepts = self.array("weights"), self.array("intercepts")
        if len(intercepts) > 1:
            return SHARPNESS * (exponents.exp() @ weights + intercepts)
        # In logarithms, since the decision itself flattens out far from the good images.
        density = (exponents + weights[:, 0].log()).logsumexp(dim=1, keepdim=True)
        return functional.softplus(SHARPNESS * ((-intercepts).log() - density))


class Forest(Fitted):
    """All trees' nodes in one table. A leaf branches to itself; `votes` are its class shares."""

    def __init__(self) -> None:
        super().__init__("roots", "feature", "limit", "branches", "votes")

    def forward(self, features: Tensor) -> Tensor:
        nodes = self.array("roots").expand(len(features), -1)
        for _ in range(len(self.array("limit"))):
            right = features.gather(1, self.array("feature")[nodes]) > self.array("limit")[nodes]
            nodes, before = self.array("branches")[nodes, right.long()], nodes
            if torch.equal(nodes, before):
                break
        return (self.array("votes")[nodes].mean(dim=1) + 0.5 / nodes.shape[1]).log()


class Hypersphere(nn.Module):
    """The score is the pseudo-Huber distance of one vector from the centre."""

    def __init__(self, features: int) -> None:
        super().__init__()
        layers = nn.Dropout(0.3), nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, 32)
        self.layers = nn.Sequential(*layers)

    def forward(self, features: Tensor) -> Tensor:
        spread = features * features.shape[1] ** 0.5
        return pseudo_huber(self.layers(spread).norm(dim=1, keepdim=True))


class Described(Baseline):
    """A descriptor, then a decider. In between, the features are centred and given unit length."""

    def __init__(self, descriptor: nn.Module, decider: nn.Module) -> None:
        super().__init__()
        self.descriptor, self.decider, self.scale = descriptor, decider, Fitted("mean", "factor")

    def scaled(self, features: Tensor) -> Tensor:
        return (features - self.scale.array("mean")) * self.scale.array("factor")

    def run(self, pixels: Tensor) -> Pass:
        features = self.descriptor(pixels)
        return Pass(self.decider(self.scaled(features)), features)
