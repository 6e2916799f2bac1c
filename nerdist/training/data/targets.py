"""Encodes the gold entities of a corpus as the tags that a network is trained to predict."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nerdist.corpus import Sentence, Span
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus
from nerdist.model.features.tag_set import TagSet
from nerdist.nesting import Group, Groups
from nerdist.nesting.layers import split_into_layers


class TagLayer(NamedTuple):
    """The tags of one layer. In an upper layer, each entity of the layer below is one position."""

    tags: Array  # [positions, groups]
    lengths: Array  # [sentences]: 0 for a sentence with no entity in the layer below


def encode_flat_tags(groups: Groups, sentences: Sequence[Sentence]) -> Array:
    """Returns the tags of `sentences`, [tokens, groups]."""
    lengths = np.array([len(sentence.tokens) for sentence in sentences], np.int64)
    columns = []
    for group in groups:
        spans_by_sentence = (group.select_flat_spans(sentence.entities) for sentence in sentences)
        columns.append(TagSet(group.labels).encode_spans(spans_by_sentence, lengths))
    return np.stack(columns, 1)


def encode_layered_tags(group: Group, corpus: IndexedCorpus, mean_lengths: Mapping[str, float]) -> list[TagLayer]:
    """Returns the layers from the innermost. A sentence's last layer has no entities, so the tagger learns to stop."""
    layers_by_sentence = []
    for sentence in corpus.sentences:
        span_layers = split_into_layers(group.select_spans(sentence.entities), mean_lengths)
        layers_by_sentence.append(_convert_to_pooled_positions(span_layers, len(sentence.tokens)))

    tag_set = TagSet(group.labels)
    tag_layers: list[TagLayer] = []
    lengths = corpus.lengths
    while lengths.any():
        depth = len(tag_layers)
        spans_by_sentence = (layers[depth] if depth < len(layers) else () for layers in layers_by_sentence)
        tags = tag_set.encode_spans(spans_by_sentence, lengths)
        tag_layers.append(TagLayer(tags[:, None], lengths))
        lengths = tag_set.compute_pooling(tags, lengths).lengths
    return tag_layers


def _convert_to_pooled_positions(layers: Sequence[list[Span]], token_count: int) -> list[list[Span]]:
    """Converts each layer's token indices to positions, in which each entity of a lower layer counts as one."""
    starts_position = [1] * token_count
    converted_layers = []
    for spans in layers:
        positions = [0, *accumulate(starts_position)]
        converted_layers.append([Span(positions[span.start], positions[span.end], span.label) for span in spans])
        for span in spans:
            starts_position[span.start + 1 : span.end] = [0] * (span.end - span.start - 1)
    return converted_layers
