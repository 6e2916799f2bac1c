"""The Ray cluster, its workers, and their communication with the driver."""
