"""The learning-to-search baseline, on Vowpal Wabbit."""
