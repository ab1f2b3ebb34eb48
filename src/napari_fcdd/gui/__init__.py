"""The napari dock. Nothing here imports torch; jobs go to the worker process."""
