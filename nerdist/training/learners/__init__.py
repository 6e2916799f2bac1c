"""Model-specific training code: taggers, character language models and Vowpal Wabbit."""
