"""The language-model loss of LM-LSTM-CRF: the character LSTM also predicts the next word and the previous word."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from nerdist.kernels import Kernels
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus
from nerdist.model.tagger.layers import Highway, Linear

# Each of the most frequent words has a class. All other words are class 0.
_MIN_WORD_COUNT = 5
_MAX_CLASS_COUNT = 2048


class LanguageModelHead(nn.Module):
    """Predicts words from the states of the sentence character LSTM. Only training uses it."""

    def __init__(self, corpus: IndexedCorpus, hidden_width: int) -> None:
        super().__init__()
        word_counts = np.bincount(corpus.tokens)
        frequent_word_count = min(_MAX_CLASS_COUNT - 1, int((word_counts >= _MIN_WORD_COUNT).sum()))
        frequent_words = np.argsort(-word_counts, kind="stable")[:frequent_word_count]
        self._word_classes = np.zeros(len(word_counts), np.int64)
        self._word_classes[frequent_words] = np.arange(1, frequent_word_count + 1)
        self.highways = nn.ModuleList(Highway(width=hidden_width) for _ in range(2))
        self.output_projection = Linear(in_width=hidden_width, out_width=frequent_word_count + 1)

    def forward(self, states: Sequence[Tensor], word_indices: Array, kernels: Kernels) -> Tensor:
        """Returns the cross-entropy, summed over tokens and directions.

        `states` has each direction's state just before it reads each token, [tokens, hidden_width].
        """
        features = torch.cat([highway(state, kernels) for highway, state in zip(self.highways, states)])
        targets = torch.from_numpy(np.tile(self._word_classes[word_indices], 2)).to(features.device)
        return nn.functional.cross_entropy(self.output_projection(features, kernels), targets, reduction="sum")
