"""The networks and their file. Nothing here imports Qt."""

import importlib.util
import os
import sys

# Torchvision imports triton, whose LLVM binds to the one that Mesa loaded for an open viewer and
# kills the process. Deep binding makes it use its own, so the API works in napari's console.
if sys.platform == "linux" and "vispy" in sys.modules and importlib.util.find_spec("triton"):
    _flags = sys.getdlopenflags()
    sys.setdlopenflags(_flags | os.RTLD_DEEPBIND)
    try:
        importlib.import_module("triton")
    finally:
        sys.setdlopenflags(_flags)

# The only network use is the download of weights. These libraries would also report their use.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# On Linux, torch then asks for huge pages for its large tensors, which are quicker to touch first.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
