import json
import shutil
import signal
import subprocess
import sysconfig

import numpy as np
import tifffile
from support import EPOCHS, export_onnx, read_rows, run_python, save, tiny_classifier

import napari_fcdd as nf
from napari_fcdd.training.cell_head import CellTrainer


def test_the_command_gives_the_apis_score(run, fcdd, parts, tmp_path):
    options = "--masks", parts / "train/masks", "--epochs", EPOCHS
    run("train", parts / "train", *options, "-o", tmp_path / "m.fcdd")
    run("predict", tmp_path / "m.fcdd", parts / "test/defective", "-o", tmp_path, "--maps")
    for name, row in read_rows(tmp_path / "results.csv").items():
        result = fcdd.predict(parts / "test/defective" / name)
        assert (float(row["score"]), row["verdict"]) == (result.score, "defect")
        assert tifffile.imread(tmp_path / f"maps/{name}.tif").shape == result.heatmap.shape


def test_recipe_options_reach_the_model(run, spots, tmp_path):
    options = "--model cnn --size 64 --no-augment --seed 3 --rule false-rejects --rate 10"
    run("train", spots / "train", "-o", tmp_path / "m", *options.split())
    header = nf.load(tmp_path / "m").header
    assert (header.size, header.recipe.augment, header.recipe.seed) == ((64, 64), False, 3)
    assert (header.threshold.rule, header.threshold.rate) == ("false-rejects", 10)


def test_evaluate_prints_plain_json_and_writes_the_report(run, fcdd_file, parts, tmp_path):
    figures = json.loads(
        run("evaluate", fcdd_file, parts, "--json", "--report", tmp_path / "r.html")
    )
    assert [figures[key] for key in ("accuracy", "precision", "recall", "f1", "auroc")] == [1] * 5
    assert "Caught 4 of 4" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert run("evaluate", fcdd_file, parts / "test").startswith("Caught 4 of 4")


def test_crossval(run, spots):
    printed = run(
        "crossval", spots / "train", "--folds", 2, "--model", "cnn", "--size", 64, "--json"
    )
    assert json.loads(printed)["images"] == 36


def test_explain_and_rank(run, fcdd, fcdd_file, parts, tmp_path):
    photo = parts / "test/defective/synthetic_104.png"
    run("explain", fcdd_file, photo, "--method", "gradcam", "-o", tmp_path / "g.tif")
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "g.tif"), nf.explain(fcdd, photo, "gradcam").heatmap
    )
    run("explain", fcdd_file, photo, "--method", "fcdd,layercam", "-o", tmp_path / "both.pdf")
    assert (tmp_path / "both.pdf").read_bytes().startswith(b"%PDF")
    ranking = json.loads(
        run("rank", fcdd_file, parts / "test", "--methods", "fcdd,gradcam", "--json")
    )
    assert (ranking["images"], ranking["rows"][0]["peak_hit"]) == (4, 1)


def test_threshold_and_import(run, fcdd_file, tmp_path):
    run("threshold", fcdd_file, "--value", 7, "-o", tmp_path / "t")
    assert nf.load(tmp_path / "t").threshold == 7
    graph = export_onnx(tiny_classifier(), tmp_path / "n.onnx")
    assert "--classes, --normalisation" in run("import", graph, "-o", tmp_path / "i", status=2)
    run("import", graph, "-o", tmp_path / "i", "--classes", "ok, crack", "--normalisation", "0-255")
    assert nf.load(tmp_path / "i").header.good == "ok"


def test_no_command_writes_over_its_input(run, spots, tmp_path):
    (own := tmp_path / "own.png").write_bytes(b"mine")
    for command in (
        ("import", own),
        ("export", own),
        ("explain", own, own),
        ("train", spots, "--weights", own),
        ("train", spots, "--targets", own),
    ):
        assert "itself an input" in run(*command, "-o", tmp_path / "." / own.name, status=2)
    assert own.read_bytes() == b"mine"


def test_compare_goes_on_past_a_model_that_fails(run, spots, tmp_path):
    models = "lbp-svm,unet,cnn:nonsense,cnn-svm:resnet18"
    sides = spots / "train", spots / "test"
    options = "--size", 64, "-o", tmp_path, "--report", tmp_path / "c.html", "--json"
    rows = json.loads(run("compare", *sides, "--models", models, *options, status=1, stream="out"))
    assert [row["model"] for row in rows] == models.split(",")
    assert [bool(row["error"]) for row in rows] == [False, True, True, False]
    alone = json.loads(run("evaluate", tmp_path / "cnn-svm_resnet18.fcdd", sides[1], "--json"))
    del alone["seconds_per_image"]
    assert alone.items() <= rows[3].items() and rows[1].keys() == rows[3].keys()
    assert "t-SNE of lbp-svm" in (tmp_path / "c.html").read_text(encoding="utf-8")
    assert "no model 'svm'" in run("compare", *sides, "--models", "svm", status=2)


def test_project_commands(run, fcdd_file, parts, tmp_path):
    assert "Added 24 image(s), 8 of" in run("project", "add", tmp_path / "p", parts)
    assert run("evaluate", fcdd_file, tmp_path / "p").startswith("Caught 4 of 4")
    run("project", "export", tmp_path / "p", "-o", tmp_path / "coco", "--format", "coco")
    assert "24 image(s)" in run("project", "import", tmp_path / "p", tmp_path / "coco")
    assert "among the images" in run("project", "add", parts / "p", parts, status=2)


def test_ctrl_c_leaves_the_earlier_model_whole(run, parts, tmp_path, monkeypatch):
    (tmp_path / "m.fcdd").write_text("earlier")
    monkeypatch.setattr(CellTrainer, "fit", lambda *_: signal.raise_signal(signal.SIGINT))
    run("train", parts / "train", "-o", tmp_path / "m.fcdd", status=130)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("m.fcdd", "earlier")]


def test_exit_statuses(run, fcdd_file, defective, tmp_path):
    save(tmp_path / "d/a/1.png", defective[0])
    save(tmp_path / "d/b/2.png", defective[0][::-1])
    (tmp_path / "d/b/3.png").write_text("")
    assert "--good" in run("train", tmp_path / "d", "-o", tmp_path / "m", status=2)
    assert "size" in run("train", tmp_path / "d", "-o", tmp_path / "m", "--size", 3, status=2)
    assert "3.png" in run("train", tmp_path / "d", "-o", tmp_path / "m", "--good", "a", status=1)
    assert "3.png" in run("predict", fcdd_file, tmp_path / "d", "-o", tmp_path / "out", status=1)
    assert len(read_rows(tmp_path / "out/results.csv")) == 3
    assert "1.png" in run(
        "predict", tmp_path / "d/a/1.png", tmp_path / "d", "-o", tmp_path, status=1
    )


def test_the_installed_command_ends_with_its_status_output_and_files_whole(
    fcdd_file, defective, tmp_path
):
    save(tmp_path / "d/a.png", defective[0])
    (tmp_path / "d/b.png").write_text("")
    command = shutil.which("napari-fcdd", path=sysconfig.get_path("scripts"))
    options = {"capture_output": True, "text": True, "cwd": tmp_path}
    done = subprocess.run([command, "predict", fcdd_file, "d", "-o", "out"], **options)
    assert (done.returncode, "1 defect" in done.stdout, "b.png" in done.stderr) == (1, True, True)
    rows = read_rows(tmp_path / "out/results.csv")
    assert [row["verdict"] for row in rows.values()] == ["defect", "error"]
    assert "</html>" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    runs = (subprocess.run([command, word], **options) for word in ("--help", "nonsense"))
    assert [run.returncode for run in runs] == [0, 2]


def test_help_imports_nothing_heavy():
    script = "import sys, napari_fcdd.cli; print({'torch', 'numpy', 'napari'} & set(sys.modules))"
    assert run_python(script).strip() == "set()"
