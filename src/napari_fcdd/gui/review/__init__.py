"""The Review page: a project's queue, painting, retraining and the feature map."""
