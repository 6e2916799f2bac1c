"""The word cache of a torch network."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from nerdist.kernels import Kernels
from nerdist.model.batches import WordBatch, split_for_threads
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.vector_table import VectorTable
from nerdist.model.features.vocabulary import Vocabulary, WordFeatures
from nerdist.model.tagger.network import BiLstmCrf
from nerdist.model.tagger.word_cache import WordCache


class WordProjectionCache(WordCache):
    """Caches the result of `BiLstmCrf.project_words` in a tensor on the kernels' device."""

    def __init__(
        self,
        *,
        network: BiLstmCrf,
        vocabulary: Vocabulary,
        vectors: VectorTable | None,
        kernels: Kernels,
        batch_character_count: int,
    ) -> None:
        super().__init__(vocabulary, vectors)
        self.table = torch.empty(0, network.encoder.projected_width, device=kernels.device)
        self._network = network
        self._kernels = kernels
        self._batch_character_count = batch_character_count

    def _allocate_table(self, capacity: int) -> None:
        shape = (capacity, self.table.shape[1])
        if self.table.is_cpu:
            # NumPy requests huge pages, which are much faster to write for the first time.
            self.table = torch.from_numpy(np.empty(shape, np.float32))
        else:
            self.table = self.table.new_empty(shape)

    def _project_words(self, features: WordFeatures, rows: Array) -> None:
        pretrained = None
        if features.pretrained is not None:
            pretrained = torch.from_numpy(features.pretrained).to(self._kernels.device)
        word_slices = split_for_threads(features.lengths, self._batch_character_count, self._kernels)
        self._kernels.map(partial(self._project_batch, features, pretrained, rows), word_slices)

    @torch.no_grad()
    def _project_batch(self, features: WordFeatures, pretrained: Tensor | None, rows: Array, word_slice: slice) -> None:
        """Writes the projections of the words in `word_slice` to their `rows` of `table`."""
        network = self._network
        kernels = self._kernels
        words = WordBatch.from_features(features, word_slice, kernels.device)
        embeddings = network.word_embedder(words, network.word_table[words.rows], pretrained, kernels)
        target_rows = torch.from_numpy(rows[word_slice]).to(kernels.device)
        self.table.index_copy_(0, target_rows, network.project_words(embeddings, kernels))
