"""The libraries that nerdist is compared with. Each module prints its metrics as JSON."""
