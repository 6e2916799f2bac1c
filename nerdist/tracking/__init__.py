"""MLflow: runs, the model registry and the pyfunc model."""
