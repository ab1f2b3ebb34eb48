import re
import shutil
from pathlib import Path

import npe2

from napari_fcdd.recipe import BACKBONES, Recipe

ROOT = Path(__file__).parent.parent
REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")


def test_the_api_example_runs(parts, tmp_path, monkeypatch):
    shutil.copytree(parts, tmp_path / "parts")
    shutil.copy(parts / "test/defective/synthetic_104.png", tmp_path / "photo.png")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", REFERENCE, re.DOTALL)[1], names)
    assert names["result"].verdict == "defect"
    assert (tmp_path / "report.html").exists()


def test_the_reference_names_every_setting_and_backbone():
    assert all(f"`--{name.replace('_', '-')}" in REFERENCE for name in Recipe.model_fields)
    assert all(f"`{name}`" in REFERENCE for name in BACKBONES)


def test_the_manifest_is_valid_and_its_commands_exist():
    npe2.PluginManifest.from_file(ROOT / "napari.yaml").validate_imports()
