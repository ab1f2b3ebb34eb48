import dataclasses

import numpy as np
import pytest
import pytorch_grad_cam
import torch
from captum.attr import Occlusion
from scipy.stats import spearmanr
from support import (
    SHAPE,
    distance_to,
    export_onnx,
    noise,
    peak,
    save,
    tiny_classifier,
    train_briefly,
    with_header,
)

import napari_fcdd as nf
from napari_fcdd.data.images import read_image
from napari_fcdd.data.polygons import box_corners
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.demo import fibres
from napari_fcdd.explainers.agreement import deletion_drop
from napari_fcdd.explainers.occluders import PlainOccluder, occluder_for
from napari_fcdd.explainers.occlusion import occlusion
from napari_fcdd.explainers.subject import Subject
from napari_fcdd.methods import METHODS, methods_for
from napari_fcdd.models import backbones
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.progress import silent

PHOTO = noise((96, 96, 3))
PIXELS = torch.from_numpy(PHOTO).permute(2, 0, 1)[None] / 255


def imported(name, folder, size=96):
    """A random classifier, as the plain network and as our model of it."""
    torch.manual_seed(0)
    backbone = backbones.build(name, 2)
    for key, weight in backbone.net.named_parameters():  # so that every branch matters
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)
        elif key.endswith("weight"):
            torch.nn.init.uniform_(weight, 0.5, 1)
    torch.save(backbone.net.state_dict(), folder / "w.pt")
    facts = {"classes": ["good", "bad"], "size": size, "normalisation": "0-1"}
    return backbone.net, nf.import_model(folder / "w.pt", backbone=name, **facts)


def captum(evidence, pixels, window, stride, at_once=1):
    baseline = pixels.mean(dim=(2, 3), keepdim=True).expand_as(pixels)
    with torch.no_grad():
        found = Occlusion(evidence).attribute(
            pixels,
            (3, window, window),
            (3, stride, stride),
            baseline,
            perturbations_per_eval=at_once,
        )
    return found[0, 0].numpy()


def assert_close(ours, theirs, share=2e-3):
    assert np.abs(theirs).max() > 0
    np.testing.assert_allclose(ours, theirs, atol=share * np.abs(theirs).max())


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "vgg11",
        "densenet121",
        "mobilenetv3_small_100",
        "torchvision/googlenet",
        "torchvision/alexnet",
    ],
)
def test_occlusion_equals_captums(name, tmp_path):
    net, model = imported(name, tmp_path)
    theirs = captum(lambda x: net(x).diff()[:, 0], PIXELS, 37, 22, at_once=16)
    assert_close(
        nf.explain(model, PHOTO, "occlusion", window=37, stride=22, fill="mean").heatmap, theirs
    )


def test_occlusion_of_onnx_equals_captums(tmp_path):
    net = tiny_classifier()
    path = export_onnx(net, tmp_path / "n.onnx", softmax=True)
    model = nf.import_model(path, classes=["good", "bad"], normalisation="0-1")
    theirs = captum(lambda x: net(x).diff()[:, 0], PIXELS[..., :64, :64], 13, 6)
    assert_close(nf.explain(model, PHOTO[:64, :64], fill="mean").heatmap, theirs, 5e-3)
    with pytest.raises(nf.UsageError, match="occlusion"):
        nf.explain(model, PHOTO, "gradcam")


def test_occlusion_of_an_fcdd_equals_captums(fcdd):
    photo = fibres(201, 1, (125, 150))[0]
    pixels = torch.from_numpy(photo).expand(1, 3, -1, -1) / 255

    def total(batch):
        image = Prepared.of(batch[0].permute(1, 2, 0).numpy())
        return torch.tensor([fcdd.network.read(image).cells.sum()])

    ours = nf.explain(fcdd, photo, "occlusion", window=45, stride=31, fill="mean")
    assert_close(ours.heatmap, captum(total, pixels, 45, 31))


@pytest.mark.parametrize(
    ("kind", "shape", "window"), [("fcdd", (131, 1403), 96), ("paper", SHAPE, 40)]
)
def test_recomputing_patches_equals_whole_passes(kind, shape, window, request):
    subject = Subject(request.getfixturevalue(kind), fibres(5, 3, shape)[0])
    assert not isinstance(occluder_for(subject), PlainOccluder)
    fast = occlusion(subject, silent, window, window)
    assert_close(
        fast.cells,
        occlusion(subject, silent, window, window, occluder=PlainOccluder(subject)).cells,
    )


def test_occlusion_uses_the_papers_windows_at_224_and_fills_in_as_it_goes(tmp_path):
    _, model = imported("resnet10t", tmp_path, size=224)
    steps = []
    found = nf.explain(model, PHOTO, "occlusion", progress=steps.append)
    np.testing.assert_array_equal(
        found.cells, nf.explain(model, PHOTO, "occlusion", window=45, stride=22).cells
    )
    first = next(step for step in steps if step.partial)
    assert (first.total, first.seconds_left > 0) == (100, True)
    assert first.partial.cells[:20].any()
    assert not first.partial.cells[100:].any()


@pytest.mark.parametrize(
    ("method", "theirs"),
    [
        ("gradcam", "GradCAM"),
        ("gradcam++", "GradCAMPlusPlus"),
        ("hirescam", "HiResCAM"),
        ("layercam", "LayerCAM"),
    ],
)
@pytest.mark.parametrize("stage", ["layer2", "layer4"])
def test_cams_equal_pytorch_grad_cams_up_to_scale(method, theirs, stage, tmp_path):
    net, model = imported("resnet18", tmp_path)
    with getattr(pytorch_grad_cam, theirs)(net, [net.get_submodule(stage)]) as library:
        expected = library(PIXELS, [lambda logits: logits[1] - logits[0]])[0]
    cells = torch.from_numpy(nf.explain(model, PHOTO, method, stage=stage).cells)
    resized = torch.nn.functional.interpolate(cells[None, None], 96, mode="bilinear")[0, 0]
    assert np.corrcoef(resized.ravel(), expected.ravel())[0, 1] > 0.9999


def test_eigencam_equals_the_librarys_projection(cnn, spots):
    from pytorch_grad_cam.utils.svd_on_activations import get_2d_projection

    photo = spots / "test/dark/50.png"
    theirs = get_2d_projection(nf.activations(cnn, photo).values[None])[0]
    theirs *= np.sign(theirs.max() + theirs.min())
    assert_close(nf.explain(cnn, photo, "eigencam").cells, theirs.clip(0))


def test_a_classifiers_own_map_is_its_grad_cam(cnn, spots):
    photo = spots / "test/dark/50.png"
    assert_close(cnn.predict(photo).heatmap, nf.explain(cnn, photo, "gradcam").heatmap)


def scene(seed, cue):
    """A faintly patterned part somewhere on a wide table; the cue is a blot on the part."""
    rng = np.random.default_rng(seed)
    photo, mask = 105 + noise((220, 420), seed) // 60, np.zeros((220, 420), bool)
    top, left = rng.integers(10, 50), rng.integers(10, 150)
    waves = np.outer(
        np.sin(np.linspace(0, np.pi, 160)), np.sin(np.linspace(0, 3 * np.pi, 256)) ** 2
    )
    photo[top : top + 160, left : left + 256] += (3 + 55 * waves).astype(np.uint8)
    if cue:
        y, x = top + rng.integers(25, 110), left + rng.integers(25, 200)
        mask[y : y + 24, x : x + 24] = True
        photo[mask] = np.kron(np.indices((8, 8)).sum(axis=0) % 2 * 255, np.ones((3, 3))).ravel()
    return photo, mask, (int(top) - 8, int(left) - 8, 176, 272)


@pytest.fixture(scope="module", params=[{}, {"model": "cnn", "size": 288}], ids=["fcdd", "cnn"])
def cropping(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(16):
        photo, mask, _ = scene(seed, seed % 2)
        save(folder / ("good", "bad")[seed % 2] / f"{seed}.png", photo)
        save(folder / "masks" / f"{seed}.png", mask)
    reference, _, box = scene(0, False)
    train_briefly(folder, crop=box, crop_image=reference, **request.param).save(folder / "m.fcdd")
    return nf.load(folder / "m.fcdd")


def test_every_method_peaks_on_a_planted_cue_through_a_crop(cropping):
    photo, mask, box = scene(101, True)
    for method in methods_for(cropping.header.layout.kind):
        found = nf.explain(cropping, photo, method)
        assert (found.heatmap.shape, found.geometry.crop) == (photo.shape, box)
        assert distance_to(mask, peak(found.heatmap)) <= 12, method


def test_a_good_part_does_not_glow(cropping):
    for method in methods_for(cropping.header.layout.kind):
        good, bad = (nf.explain(cropping, scene(101, cue)[0], method) for cue in (False, True))
        assert np.abs(good.cells).max() / good.limits[1] < 0.2, method
        assert bad.cells.max() / bad.limits[1] > 0.6, method


def test_a_missing_part_is_an_error_not_good(cropping):
    result = cropping.predict(105 + noise((220, 420)) // 60)
    assert (result.verdict, "not found" in result.reason) == ("error", True)


def test_the_defect_class_is_explained_even_on_a_good_part(cnn, spots):
    photo = spots / "test/ok/50.png"
    assert nf.explain(cnn, photo, "gradcam").target != "ok"
    assert nf.explain(cnn, photo, "gradcam", target="ok").target == "ok"


def test_stages_and_activations_do_not_depend_on_tiles(fcdd, defective, monkeypatch):
    def look():
        stages = nf.explain_stages(fcdd, defective[0], "layercam")
        return stages, nf.activations(fcdd, defective[0], "layer1_0_conv1")

    whole, layer = look()
    assert [s.geometry.cell_size[0] for s in whole] == [2, 4, 8, 32, 64]
    assert distance_to(defective[1], peak(whole[1].heatmap)) <= 8
    assert_close(whole[2].cells, nf.explain(fcdd, defective[0], "layercam").cells)
    monkeypatch.setattr(Encoder, "tile", 11)
    tiled, tiled_layer = look()
    for ours, theirs in zip(tiled, whole, strict=True):
        assert_close(ours.cells, theirs.cells)
    assert_close(tiled_layer.values, layer.values)


def test_activations_equal_a_hook_and_count_live_channels(tmp_path):
    net, model = imported("resnet18", tmp_path)
    seen = []
    net.layer4[1].act1.register_forward_hook(lambda *call: seen.append(call[2][0].detach().numpy()))
    net(PIXELS)
    found = nf.activations(model, PHOTO, "layer4_1_act1")
    assert_close(found.values, seen[0])
    assert found.active["layer4_1_act1"] == (seen[0].any(axis=(1, 2)).sum(), 512)
    assert found.channel(3).shape == (96, 96)


def test_an_area_is_explained_in_place(fcdd):
    photo, mask = fibres(201, 1, (500, 700))
    top, left = np.argwhere(mask)[0] - 40
    found = nf.explain(fcdd, photo, "occlusion", area=(top, left, 130, 90))
    assert distance_to(mask, peak(found.heatmap)) <= found.geometry.cell_size[0]
    assert (found.heatmap != 0).mean() < 0.15


def test_the_numbers_equal_hand_calculations(fcdd, cnn, defective, tmp_path):
    photo, mask = defective
    comparison = nf.compare_explainers([fcdd, cnn], photo, ["fcdd", "gradcam"], mask=mask)
    assert [(row["model"], row["method"]) for row in comparison.rows] == [
        ("FCDD resnet18", "fcdd"), ("FCDD resnet18", "gradcam"), ("CNN resnet18", "gradcam"),
    ]  # fmt: skip
    own, heats = comparison.rows[0], [found.heatmap for found in comparison.explanations]
    assert own["peak_hit"] == 1
    assert own["mass_inside"] == pytest.approx(heats[0][mask].sum() / heats[0].sum(), rel=1e-4)
    assert comparison.correlation[0][1] == pytest.approx(
        spearmanr(heats[0].ravel(), heats[1].ravel())[0]
    )
    nf.save_figure(photo, comparison.explanations, tmp_path / "f.png")
    assert read_image(tmp_path / "f.png").pixels.std() > 10


def test_deleting_the_cue_lowers_the_score_more_than_deleting_elsewhere(cropping):
    subject = Subject(cropping, scene(101, True)[0])
    found = nf.explain(cropping, scene(101, True)[0], "layercam")
    elsewhere = dataclasses.replace(
        found, cells=np.roll(found.cells, found.cells.shape[1] // 2, axis=1)
    )
    assert deletion_drop(subject, found) > 2 * abs(deletion_drop(subject, elsewhere))


def test_ranking_over_a_folder(fcdd, parts):
    ranking = nf.rank_explainers(fcdd, parts / "test", limit=2, deletion=False)
    assert (ranking.images, [row["method"] for row in ranking.rows]) == (2, list(METHODS))
    assert ranking.rows[0]["peak_hit"] == 1


@pytest.fixture(scope="module")
def scale_bar_left_out(fcdd):
    """The model, and a function that burns a scale bar into a photo where it does not inspect."""
    area = nf.Area(shape=(256, 960), leave_out=[box_corners(-1, 320, 257, 961)])

    def with_bar(photo, left=540):
        photo = photo.copy()
        photo[200:, left : left + 100], photo[220:230, left + 10 : left + 90] = 0, 255
        return photo

    return with_header(fcdd, area=area), with_bar


def test_what_is_left_out_changes_no_explanation(scale_bar_left_out):
    model, with_bar = scale_bar_left_out
    photo = np.hstack([fibres(201, 1, (256, 320))[0], fibres(202, 0, (256, 640))[0]])
    methods = ["fcdd", "gradcam", "occlusion"]
    plain, barred = (
        nf.compare_explainers(model, p, methods, stride=64, fill="blur")
        for p in (photo, with_bar(photo, left=860))  # beyond what the inspected cells see
    )
    for one, other in zip(plain.explanations, barred.explanations, strict=True):
        assert_close(one.cells, other.cells)
    assert barred.rows[0]["deletion"] == pytest.approx(plain.rows[0]["deletion"], rel=0.05)
    assert barred.rows[0]["deletion"] > 1


@pytest.mark.parametrize("method", ["gradcam", "occlusion"])
def test_a_good_part_does_not_glow_for_what_is_left_out(scale_bar_left_out, method):
    model, with_bar = scale_bar_left_out
    found = nf.explain(model, with_bar(fibres(202, 0, (256, 960))[0]), method, stride=64)
    assert np.abs(found.cells).max() < found.limits[1] / 2
