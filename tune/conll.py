"""Tunes on the CoNLL corpora in the cluster's data directory, or on the bundled sample if there are none.

ray submit cluster.yaml tune/conll.py
ray submit cluster.yaml tune/conll.py -- --only spanish --only dutch --trials 24
"""

import sys

from nerdist.cli.conll import tune_conll

tune_conll(sys.argv[1:])
