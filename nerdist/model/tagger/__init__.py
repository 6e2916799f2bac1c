"""The BiLSTM-CRF tagger: its network, inference and span decoding."""
