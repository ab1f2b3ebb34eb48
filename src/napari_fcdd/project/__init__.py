"""The project folder: labels, annotations, splits and model versions. No torch and no Qt."""
