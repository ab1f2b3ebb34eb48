"""Find minute defects at full resolution, and see why.

Examples
--------
>>> import napari_fcdd as nf
>>> model = nf.train("parts/train", masks="parts/masks")  # doctest: +SKIP
>>> model.predict("photo.png").verdict  # doctest: +SKIP
'defect'
"""

import lazy_loader

# The names are listed in __init__.pyi. Napari imports this package, and must not get torch with it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
