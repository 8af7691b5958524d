"""Background jobs: prediction, measurement, evaluation and training."""
