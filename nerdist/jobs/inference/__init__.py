"""Running trained networks for a job, on Ray workers or, on a single machine, in the driver."""
