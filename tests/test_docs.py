import re
import shlex
import shutil
from pathlib import Path

import npe2
import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from support import EPOCHS

from napari_fcdd.cli.commands import app
from napari_fcdd.kinds import KINDS
from napari_fcdd.recipe import BACKBONES, Recipe

ROOT = Path(__file__).parent.parent
PAGES = {page.stem: page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/*.md"))}
EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if EXAMPLE.search(text)])
def test_the_examples_run(page, run, parts, fcdd_file, tmp_path, monkeypatch):
    shutil.copytree(parts, tmp_path / "parts")
    shutil.copy(parts / "test/defective/synthetic_104.png", tmp_path / "photo.png")
    shutil.copy(fcdd_file, tmp_path / "parts.fcdd")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(KINDS["fcdd"].settings, "epochs", EPOCHS)
    before, names = set(tmp_path.iterdir()), {}
    for language, code in EXAMPLE.findall(PAGES[page]):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run(*shlex.split(line)[1:])
    assert set(tmp_path.iterdir()) > before
    if "result" in names:
        assert names["result"].verdict == "defect"


def test_the_manual_builds_with_no_broken_link(tmp_path):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path), strict=True))
    assert len(list(tmp_path.rglob("index.html"))) == len(PAGES)


def test_the_manual_names_every_command_setting_backbone_and_kind():
    reference = PAGES["reference"]
    commands = [command.name or command.callback.__name__ for command in app.registered_commands]
    assert all(f"napari-fcdd {name}" in reference for name in commands)
    assert all(f"`--{name.replace('_', '-')}" in reference for name in Recipe.model_fields)
    assert all(f"`{name}`" in reference for name in BACKBONES)
    assert all(f"`{name}`" in PAGES["methods"] for name in list(KINDS)[2:])


def test_the_manifest_is_valid_and_its_commands_exist():
    npe2.PluginManifest.from_file(ROOT / "napari.yaml").validate_imports()
