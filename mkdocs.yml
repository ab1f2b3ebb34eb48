site_name: napari-fcdd
theme:
  name: mkdocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  anchors: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - Inspect photos from a line: how-to-photos.md
      - Measure one huge micrograph: how-to-micrograph.md
      - Compare models for a paper: how-to-research.md
      - Add a kind of model: how-to-add-a-model.md
  - Reference:
      - The dock: dock.md
      - Projects and review: projects.md
      - Batches and export: batches.md
      - Command and API: reference.md
      - Inputs and limits: inputs.md
      - File formats: formats.md
  - Background:
      - Methods: methods.md
      - Explainers: explainers.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
