"""Builds a tagger's network from its configuration.

Each module draws its initial weights when it is created, so the order of creation determines what a seed gives.
"""

from collections.abc import Sequence

import torch

from nerdist.config import ModelConfig
from nerdist.model.embeddings.word_vectors import TARGET_RMS
from nerdist.model.features.tag_set import TagSet
from nerdist.model.features.vector_table import VectorTable
from nerdist.model.features.vocabulary import FIRST_WORD_ROW, Vocabulary
from nerdist.model.tagger.contextual_embeddings import ContextualEmbeddings, SentenceCharEncoder
from nerdist.model.tagger.crf_heads import CrfHeads
from nerdist.model.tagger.layers import (
    AlignmentGate,
    BiLstm,
    Combiner,
    Concatenate,
    Encoder,
    Highway,
    Linear,
    LinearEncoder,
)
from nerdist.model.tagger.network import BiLstmCrf, LayeredBiLstmCrf
from nerdist.model.tagger.word_embedder import CharWordEmbedder, WordEmbedder

_TAG_EMBEDDING_WIDTH = 32


def build_network(
    *,
    config: ModelConfig,
    vocabulary: Vocabulary,
    vectors: VectorTable | None,
    tag_sets: Sequence[TagSet],
    embedding_width: int = 0,
    input_tag_sets: Sequence[TagSet] = (),
) -> BiLstmCrf:
    """Returns a network with random weights, and one CRF head for each of `tag_sets`.

    `embedding_width` is the total width of the pretrained embedders. `input_tag_sets` are those of the input groups.
    """
    word_embedder = _build_word_embedder(config, vocabulary, vectors)

    tag_count = sum(map(len, tag_sets))
    state_width = 2 * config.word_hidden
    encoder: Encoder
    if config.word_hidden:
        encoder = _build_lstm(config, word_embedder.out_width, config.word_hidden, highways=config.highways)
        emission_projection = Linear(in_width=state_width, out_width=tag_count)
    else:
        encoder = LinearEncoder(in_width=word_embedder.out_width, tag_count=tag_count)
        emission_projection = None
    heads = CrfHeads(tag_sets=tag_sets, emission_projection=emission_projection)

    context = None
    if embedding_width or input_tag_sets or config.sentence_characters:
        context = _build_context(config, vocabulary, embedding_width, input_tag_sets, encoder.projected_width)

    if not config.layered:
        return BiLstmCrf(word_embedder=word_embedder, context=context, encoder=encoder, heads=heads)
    span_projection = Linear(in_width=state_width, out_width=encoder.projected_width)
    return LayeredBiLstmCrf(
        word_embedder=word_embedder, context=context, encoder=encoder, heads=heads, span_projection=span_projection
    )


def _build_word_embedder(config: ModelConfig, vocabulary: Vocabulary, vectors: VectorTable | None) -> WordEmbedder:
    word_width = config.word_width if vectors is None else vectors.width
    word_table = torch.zeros(FIRST_WORD_ROW + len(vocabulary.words), word_width)
    if vectors is None:  # with pretrained vectors, the table learns a difference from them, which starts at zero
        bound = (3 / (word_width or 1)) ** 0.5
        word_table.uniform_(-bound, bound)
    if not config.char_hidden or config.sentence_characters:
        return WordEmbedder(word_table=word_table)
    char_output_width = 2 * config.char_hidden
    return CharWordEmbedder(
        word_table=word_table,
        char_table=_create_char_table(config, vocabulary),
        char_lstm=_build_lstm(config, config.char_width, config.char_hidden, highways=config.highways),
        direction_combiner=_build_combiner(config, char_output_width),
        word_combiner=_build_combiner(config, word_width + char_output_width),
    )


def _build_context(
    config: ModelConfig, vocabulary: Vocabulary, embedding_width: int, input_tag_sets: Sequence[TagSet], out_width: int
) -> ContextualEmbeddings:
    tag_embeddings = [TARGET_RMS * torch.randn(len(tag_set), _TAG_EMBEDDING_WIDTH) for tag_set in input_tag_sets]
    in_width = embedding_width + _TAG_EMBEDDING_WIDTH * len(input_tag_sets)
    char_encoder = None
    char_highway = None
    if config.sentence_characters and config.char_hidden:
        char_encoder = SentenceCharEncoder(
            char_table=_create_char_table(config, vocabulary),
            space_embedding=torch.randn(1, config.char_width),
            lstm=_build_lstm(config, config.char_width, config.char_hidden, highways=False),
        )
        char_highway = Highway(width=char_encoder.lstm.out_width)
        in_width += char_encoder.lstm.out_width
    return ContextualEmbeddings(
        embedding_width=embedding_width,
        tag_embeddings=tag_embeddings,
        char_encoder=char_encoder,
        char_highway=char_highway,
        projection=Linear(in_width=in_width, out_width=out_width, bias=False),
    )


def _create_char_table(config: ModelConfig, vocabulary: Vocabulary) -> torch.Tensor:
    """Returns random embeddings for the unknown character and for the characters of `vocabulary`."""
    return torch.randn(1 + len(vocabulary.characters), config.char_width)


def _build_lstm(config: ModelConfig, in_width: int, hidden_width: int, *, highways: bool) -> BiLstm:
    return BiLstm(in_width=in_width, hidden_width=hidden_width, layer_count=config.layers, highways=highways)


def _build_combiner(config: ModelConfig, total_width: int) -> Combiner:
    if config.gates:
        return AlignmentGate(total_width=total_width, inner_width=config.gate_width)
    return Concatenate()
