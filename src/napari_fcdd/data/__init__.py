"""Images, folders, masks and geometry. Nothing here imports torch or Qt."""
