"""The open project's models: keeping each one, retraining, and going back."""

from typing import Any

from qtpy.QtCore import QObject, Signal

from napari_fcdd.data.manifest import Version
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.header import Header, ModelRef
from napari_fcdd.project.store import Project
from napari_fcdd.project.versions import Versions


class ProjectModels(QObject):
    """Whichever model becomes the window's current one becomes a version of the project.

    `earlier` is the version that the current one is compared with.
    """

    changed = Signal()

    def __init__(self, workspace: Workspace, project: Project) -> None:
        super().__init__()
        self._workspace, self._project = workspace, project
        self.versions = Versions(project)
        self.current: Version | None = None
        self.earlier: Version | None = None

    def start(self) -> None:
        workspace = self._workspace
        workspace.model_changed.connect(self._follow)
        workspace.threshold_changed.connect(self._keep_threshold)
        if stored := self.versions.current:
            self.use(stored)
        elif workspace.model:
            self._follow()

    def stop(self) -> None:
        self._workspace.model_changed.disconnect(self._follow)
        self._workspace.threshold_changed.disconnect(self._keep_threshold)

    def use(self, version: Version) -> None:
        self._workspace.adopt(self.versions.open(version))

    def roll_back(self) -> None:
        if self.earlier is None:
            raise UsageError("There is no earlier version to go back to.")
        self.use(self.earlier)

    def retrain(self, first_settings: dict[str, Any]) -> None:
        """With the current model's recipe or, for the first model, with `first_settings`."""
        workspace, project = self._workspace, self._project
        project.saver.check()
        project.flush()
        old = workspace.model
        settings = (
            _settings(old.header, self.current.weights if self.current else None)
            if old
            else first_settings
        )

        def done(model: ModelRef) -> None:
            workspace.adopt(model)
            by_hand = old and old.header.threshold and old.header.threshold.rule == "manual"
            lost = set(old.header.fingerprints if old else ()) - set(model.header.fingerprints)
            workspace.say(
                f"Trained in {model.header.training_seconds:.1f} s."
                + f" {len(lost)} of the earlier model's images were not among these." * bool(lost)
                + " The threshold that you set by hand belongs to the earlier model."
                * bool(by_hand)
            )

        workspace.runner.submit("retrain", done, data=project.folder, like=old, **settings)

    def _follow(self) -> None:
        workspace, project = self._workspace, self._project
        assert workspace.model
        version = self.versions.of(workspace.model)
        with workspace.reporting():
            if version is None and not project.saver.obstacle:
                version = self.versions.add(workspace.model)
                workspace.rename_model(self.versions.open(version))
        if version is not self.current:
            newer = version and self.current and version.number > self.current.number
            self.earlier = self.current if newer else version and self.versions.before(version)
        self.current = version
        self._keep_threshold()
        self.changed.emit()

    def _keep_threshold(self) -> None:
        if self.current and self._workspace.model and not self._project.saver.obstacle:
            self.versions.choose(self.current, self._workspace.model.header.threshold)


def _settings(header: Header, weights: str | None) -> dict[str, Any]:
    """A model's recipe, with the threshold rule that the user may have chosen since."""
    settings, now = header.recipe.model_dump() | {"weights": weights}, header.threshold
    if now and now.rule != "manual":
        settings |= now.model_dump(include={"rule", "rate"}, exclude_none=True)
    return settings
