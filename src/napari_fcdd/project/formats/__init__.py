"""Other tools' label files. Each module has `read` and `write`."""
