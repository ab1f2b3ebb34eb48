name: napari-fcdd
display_name: FCDD inspection
categories: ["Annotation", "Image Processing", "Measurement", "Visualization"]
contributions:
  commands:
    - id: napari-fcdd.dock
      python_name: napari_fcdd.gui.dock:Dock
      title: Find defects
    - id: napari-fcdd.sample
      python_name: napari_fcdd.gui.plugin:open_sample
      title: Train on synthetic fibres
    - id: napari-fcdd.reader
      python_name: napari_fcdd.gui.plugin:get_reader
      title: Load a model or a project
  widgets:
    - command: napari-fcdd.dock
      display_name: Find defects
  sample_data:
    - command: napari-fcdd.sample
      key: fibres
      display_name: Synthetic fibres (trains a model)
  readers:
    - command: napari-fcdd.reader
      filename_patterns: ["*.fcdd", "*fcdd-project.json"]
