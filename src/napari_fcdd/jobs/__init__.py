"""The worker process, which runs torch so that the viewer need not."""
