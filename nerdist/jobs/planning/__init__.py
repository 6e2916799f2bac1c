"""Validation of a request, and the plan of what will be trained."""
