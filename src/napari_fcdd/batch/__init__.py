"""Inspecting many files into a results folder: here, as they arrive, or on a cluster."""
