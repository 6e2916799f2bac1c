"""Document-level label consistency: the mentions of a name in one document vote on its label.

It must not import torch.
"""

import numpy as np

from nerdist.model.features.indexed_corpus import Array, IndexedCorpus
from nerdist.model.features.tag_set import TagSet

_SMOOTHING = 0.5  # counts as this many additional mentions that vote for no label


class LabelConsistency:
    """The repeated mentions in a corpus. The label predicted at each one raises that label's score at the others.

    A mention is a token that is not in lower case. A mention group is the mentions in one document that are equal
    apart from case.
    """

    def __init__(self, corpus: IndexedCorpus) -> None:
        name_ids: dict[str, int] = {}
        word_name_ids = [
            -1 if word == word.lower() else name_ids.setdefault(word.lower(), len(name_ids)) for word in corpus.words
        ]
        token_name_ids = np.array(word_name_ids, np.int64)[corpus.tokens]
        # A document of one sentence has no votes.
        has_context = np.bincount(corpus.document_ids)[corpus.document_ids] > 1
        token_indices = np.flatnonzero((token_name_ids >= 0) & np.repeat(has_context, corpus.lengths))

        document_ids = np.repeat(corpus.document_ids, corpus.lengths)[token_indices]
        group_keys = document_ids * len(name_ids) + token_name_ids[token_indices]
        _, group_ids, group_sizes = np.unique(group_keys, return_inverse=True, return_counts=True)
        is_repeated = group_sizes[group_ids] > 1
        self.mention_indices = token_indices[is_repeated]
        self._mention_groups = group_ids[is_repeated]
        self._other_mention_counts = group_sizes[self._mention_groups] - 1

    @classmethod
    def from_corpus(cls, corpus: IndexedCorpus) -> LabelConsistency:
        """Returns the mentions of `corpus`. They depend only on its text, so all parts share them."""
        return corpus.get_cached(cls, None, lambda: cls(corpus))

    def compute_bias(self, tag_set: TagSet, tags: Array, log_marginals: Array) -> Array:
        """Returns [mentions, tags] biases from 0 to 1, given each token's predicted tag and its log probability."""
        mention_count = len(self.mention_indices)
        label_ids = tag_set.label_ids[tags[self.mention_indices]]
        votes = np.zeros((mention_count, len(tag_set.labels) + 1), np.float32)
        votes[np.arange(mention_count), label_ids] = np.exp(2 * log_marginals[self.mention_indices])
        votes[:, -1] = 0  # a mention that is tagged O casts no vote

        group_count = self._mention_groups.max(initial=0) + 1
        group_votes = np.zeros((group_count, votes.shape[1]), np.float32)
        np.add.at(group_votes, self._mention_groups, votes)
        other_votes = group_votes[self._mention_groups] - votes
        label_biases = other_votes / (self._other_mention_counts + _SMOOTHING)[:, None]
        return label_biases[:, tag_set.label_ids].astype(np.float32)
