"""The names of explainers and formats, apart from their code so that the program starts quickly."""

from typing import Literal

METHODS = {
    "fcdd": "FCDD map",
    "gradcam": "Grad-CAM",
    "gradcam++": "Grad-CAM++",
    "hirescam": "HiResCAM",
    "layercam": "LayerCAM",
    "eigencam": "EigenCAM",
    "occlusion": "Occlusion",
}
LabelFormat = Literal["masks", "coco", "labelme", "yolo"]
Fill = Literal["match", "mean", "blur"]


def methods_for(kind: str) -> list[str]:
    """The methods that make sense for a kind of model."""
    return (
        ["occlusion"]
        if kind not in ("fcdd", "cnn")
        else [m for m in METHODS if m != "fcdd" or kind == "fcdd"]
    )


def comma_list(text: str | None) -> list[str]:
    """Names as a user types them."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]
