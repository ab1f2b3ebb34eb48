"""Class activation maps, by pytorch-grad-cam's formulas on our own activations and gradients.

Its full pipeline would rescale each map to 0–1, resize it without regard to cell centres, and run
the gradient back through layers that do not matter.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from napari_fcdd.explainers.layers import Tap

_FORMULAS = {
    "gradcam": "GradCAM",
    "gradcam++": "GradCAMPlusPlus",
    "hirescam": "HiResCAM",
    "layercam": "LayerCAM",
}


def cam(method: str, tap: Tap) -> NDArray[np.float32]:
    """The (h, w) map of one layer."""
    if method == "eigencam":
        return _first_component(tap.values[0]).relu().cpu().numpy()
    import pytorch_grad_cam  # brings OpenCV and more, so only when it is needed

    formula = getattr(pytorch_grad_cam, _FORMULAS[method])(torch.nn.PReLU(), target_layers=[])
    values, gradient = tap.values.cpu().numpy(), tap.gradient.cpu().numpy()
    cells = formula.get_cam_image(None, None, None, values, gradient, eigen_smooth=False)[0]
    return np.maximum(cells, 0, dtype=np.float32)


def _first_component(values: torch.Tensor) -> torch.Tensor:
    """EigenCAM. The library's full SVD needs cells² numbers: 25 GB for a 2590×1942 frame."""
    cells = values.flatten(1).T
    cells = cells - cells.mean(dim=0)
    direction = torch.linalg.eigh((cells.T @ cells).cpu()).eigenvectors[:, -1]
    projection = (cells @ direction.to(cells.device)).view(values.shape[1:])
    # The sign is arbitrary; what stands out most is taken as positive.
    return projection if projection.max() >= -projection.min() else -projection
