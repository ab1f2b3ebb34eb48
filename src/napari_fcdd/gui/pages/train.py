"""Train: make a model, or load one."""

from typing import Any

from magicgui import widgets

from napari_fcdd.data.colours import GOOD_COLOUR
from napari_fcdd.errors import UsageError
from napari_fcdd.gui.controls import Page, folded, form, later, lead, path_field, path_of, row, text
from napari_fcdd.gui.pages.data_form import DataForm
from napari_fcdd.gui.pages.recipe_form import RecipeForm
from napari_fcdd.gui.plot import Plot
from napari_fcdd.gui.workspace import Workspace
from napari_fcdd.header import ModelRef
from napari_fcdd.methods import comma_list
from napari_fcdd.progress import Progress
from napari_fcdd.recipe import BACKBONES, NORMALISATIONS, make_recipe


class TrainPage(Page):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.data = DataForm("train")
        self.recipe = RecipeForm(workspace)
        self.train = self.action(
            "Train", "Learn from these images.", self._train, needs_model=False
        )
        self.load = self.action(
            "Load a model…",
            "Open a saved model. Dropping its file on the window works too.",
            self._choose_model,
            needs_model=False,
        )
        lead(self.train)
        self.losses: list[float] = []
        self.curve = Plot(workspace.viewer, 130)
        self.foreign = _ImportForm(self)
        self.fill(
            text("Point at photos of good parts and, if you have them, of defective ones."),
            self.data,
            self.recipe.plain,
            row(self.train, self.load),
            self.curve,
            folded("More settings", self.data.rare, self.recipe.rare),
            folded("Import a classifier made elsewhere", self.foreign),
        )
        self._redraw = later(self, lambda: self.curve.draw(self._paint_curve), 2000)
        workspace.runner.progressed.connect(self._note_loss)

    def arguments(self) -> dict[str, Any]:
        """The data and the settings, as `napari_fcdd.train` takes them."""
        source, settings = self.data.source(), self.recipe.settings()
        if source["targets"]:
            settings["model"] = self.recipe.fields["model"].value = "cnn"
        make_recipe(**{name: value for name, value in settings.items() if name != "crop_image"})
        return source | settings

    def _train(self) -> None:
        arguments, folder = self.arguments(), path_of(self.data.images)
        assert folder
        self.losses.clear()
        vague = folder.name.casefold() == "train" or path_of(self.data.defective)
        name = (folder.absolute().parent if vague else folder).name
        self.workspace.runner.submit("train", self._adopt, name=name, **arguments)

    def _choose_model(self) -> None:
        if path := self.ask_file("Load a model", "Models (*.fcdd);;All files (*)"):
            self.workspace.open_model(path)

    def _note_loss(self, step: Progress) -> None:
        if step.loss is not None:
            self.losses.append(step.loss)
            if self.native.isVisible():
                self._redraw()

    def _adopt(self, model: ModelRef) -> None:
        if self.losses:
            self.curve.draw(self._paint_curve)
        self.workspace.adopt(model)

    def _paint_curve(self, axes: Any) -> None:
        axes.plot(self.losses, color=GOOD_COLOUR, linewidth=1)
        axes.set(ylabel="loss", xlabel="training so far", xticks=[], ylim=(0, None))


class _ImportForm(widgets.Container):
    """Asks for what a weights or ONNX file does not say."""

    def __init__(self, page: Page) -> None:
        self._workspace = page.workspace
        self.file = path_field(
            "File",
            "Torchvision or timm weights, or ONNX.",
            mode="r",
            filter="*.safetensors *.pt *.pth *.onnx",
        )
        self.classes = widgets.LineEdit(
            label="Classes", tooltip="The outputs' names in order, with commas."
        )
        self.good = widgets.LineEdit(
            label="Good class", tooltip="Needed where its name does not tell."
        )
        self.backbone = widgets.ComboBox(
            label="Backbone",
            choices=["", *BACKBONES],
            tooltip="The weights' architecture; ONNX needs none.",
        )
        self.backbone.native.setEditable(True)
        self.size = widgets.SpinBox(
            label="Size", max=2048, tooltip="The side of the square input, in pixels."
        )
        self.size.native.setSpecialValueText("as in the file")
        self.normalisation = widgets.ComboBox(
            label="Normalisation",
            choices=["", *NORMALISATIONS],
            tooltip="The input that the network was trained on. MATLAB's exports take 0-255.",
        )
        self.run = page.action(
            "Import", "Make it the current model.", self._import, needs_model=False
        )
        fields = form(
            self.file, self.classes, self.good, self.backbone, self.size, self.normalisation
        )
        super().__init__(widgets=[fields, self.run], labels=False)
        self.margins = (0, 0, 0, 0)

    def _import(self) -> None:
        if (path := path_of(self.file)) is None:
            raise UsageError("Choose the file to import first.")
        self._workspace.runner.submit(
            "import_model",
            self._workspace.adopt,
            path=path,
            classes=comma_list(self.classes.value),
            good=self.good.value.strip() or None,
            backbone=self.backbone.native.currentText().strip() or None,
            size=self.size.value or None,
            normalisation=self.normalisation.value or None,
        )
