"""Fitting the comparison models."""
