"""The accuracy of each recipe on public corpora, for docs/results.md."""
