"""A project's models, with the scores that each gave its images."""

import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter

from napari_fcdd.data.files import read_limited, replacing
from napari_fcdd.data.manifest import Version
from napari_fcdd.errors import InputError
from napari_fcdd.header import ModelRef, Threshold, read_header
from napari_fcdd.project.scores import Scores
from napari_fcdd.project.store import Project

_SCORES = TypeAdapter(Scores)


class Versions:
    def __init__(self, project: Project) -> None:
        self._project = project

    @property
    def present(self) -> list[Version]:
        """Those whose file is there; a user may have deleted some to save space."""
        return [v for v in self._project.manifest.versions if self._path(v.number).exists()]

    @property
    def current(self) -> Version | None:
        return next((v for v in self.present if v.number == self._project.manifest.model), None)

    def before(self, version: Version) -> Version | None:
        return next((v for v in self.present[::-1] if v.number < version.number), None)

    def of(self, model: ModelRef) -> Version | None:
        versions = self._project.manifest.versions
        return next((v for v in versions if self._path(v.number) == model.path), None)

    def add(self, model: ModelRef) -> Version:
        """Copy a model in, as the current version."""
        project = self._project
        project.saver.check()
        number = max((version.number for version in project.manifest.versions), default=0) + 1
        while self._path(number).exists():  # left by a crash, and somebody's work all the same
            number += 1
        with replacing(self._path(number)) as scratch:
            shutil.copyfile(model.path, scratch)
        version = Version(number=number, created=datetime.now().isoformat(" ", "minutes"))
        if weights := model.header.recipe.weights:
            version.weights = str(weights.absolute())
        project.manifest.versions.append(version)
        self.choose(version, model.header.threshold)
        return version

    def choose(self, version: Version, threshold: Threshold | None) -> None:
        """Make `version` the current one, with the threshold that it now has."""
        version.threshold = threshold.model_dump() if threshold else None
        self._project.configure(model=version.number)

    def open(self, version: Version) -> ModelRef:
        header = read_header(self._path(version.number))
        if version.threshold:
            header = header.model_copy(update={"threshold": Threshold(**version.threshold)})
        name = f"{self._project.folder.name} v{version.number}"
        return ModelRef(self._path(version.number), header, name)

    def scores(self, version: Version) -> Scores:
        with suppress(InputError, ValueError):  # they can be computed again
            return _SCORES.validate_json(read_limited(self._path(version.number, ".scores.json")))
        return {}

    def save_scores(self, version: Version, scores: Scores) -> None:
        path, copy = self._path(version.number, ".scores.json"), dict(scores)

        def write() -> None:
            with suppress(ValueError), replacing(path, durable=False) as scratch:
                scratch.write_bytes(_SCORES.dump_json(copy, exclude_defaults=True))

        self._project.saver.save(path, write)

    def _path(self, number: int, suffix: str = ".fcdd") -> Path:
        return self._project.folder / "models" / f"{number:04}{suffix}"
