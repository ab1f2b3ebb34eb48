"""Thresholds, metrics, figures and the report. Nothing here imports torch or Qt."""
