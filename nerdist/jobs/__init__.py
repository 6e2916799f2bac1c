"""Jobs: training, tuning, pretraining, merging and batch prediction. Importing this package does not import Ray.

`planning` validates a request and builds a frozen plan. `driver` runs the stages of any number of jobs on an executor:
Ray Train in `distributed`, or Ray Tune in `tuning`. Each run reports to the `callbacks`, which write checkpoints,
MLflow runs and progress.
"""
