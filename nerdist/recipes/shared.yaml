# One encoder under a CRF for each group, trained as one run.
shared: true
