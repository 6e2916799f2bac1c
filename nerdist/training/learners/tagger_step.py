"""One training step of a tagger: the loss of a batch, its gradient, and the update.

For a network that has neither contextual embeddings nor upper layers, a CUDA graph replays the step. On that path it
must not copy from the host, read a value from the device, or create a tensor whose shape depends on the data.
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from nerdist.config import Settings
from nerdist.kernels import Kernels, Ragged
from nerdist.model.batches import create_ragged, encode_characters
from nerdist.model.features.indexed_corpus import Array, compute_offsets, expand_ranges
from nerdist.model.features.tag_set import TagSet
from nerdist.model.tagger.contextual_embeddings import ContextFeatures
from nerdist.model.tagger.layers import Dropout
from nerdist.model.tagger.network import BiLstmCrf, LayeredBiLstmCrf
from nerdist.training.data.batching import Batch
from nerdist.training.data.spec import ENCODER_PREFIX, TrainingSpec
from nerdist.training.learners.crf_loss import compute_crf_loss
from nerdist.training.learners.language_model_head import LanguageModelHead
from nerdist.training.optimizer import SparseEmbeddingOptimizer


class TrainStep:
    """Trains a network on one batch per call. It creates the optimizer, and the modules that only training needs."""

    def __init__(self, network: BiLstmCrf, spec: TrainingSpec, kernels: Kernels) -> None:
        settings = spec.settings
        encoded = spec.encoded
        self.network = network.to(kernels.device)
        self.spec = spec
        self.kernels = kernels
        self.pretrained = _load_pretrained_vectors(encoded.word_features.pretrained, kernels.device)
        optimizer_settings = _scale_weight_decay(settings, len(encoded.train.lengths))
        self.optimizer = SparseEmbeddingOptimizer(self.network, optimizer_settings, kernels)
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=kernels.device)  # without the language-model loss
        self._upper_layer_offsets = [compute_offsets(layer.lengths) for layer in spec.upper_layers]

        self._transformer = None
        if encoded.transformer is not None:
            self._transformer = encoded.transformer.create_encoder(kernels, trainable=True)
            self._subwords = self._transformer.tokenize_corpus(encoded.train)
            parameters = self._transformer.get_trainable_parameters()
            self.optimizer.add_parameter_group(
                "encoder",
                {ENCODER_PREFIX + name: parameter for name, parameter in parameters.items()},
                lr_multiplier=settings.transformer_lr / settings.lr,
            )

        self._language_model_head = None
        if settings.lm_loss:
            self._language_model_head = LanguageModelHead(encoded.train, settings.char_hidden).to(kernels.device)
            self.optimizer.add_parameter_group(
                "words", dict(self._language_model_head.named_parameters()), is_exported=False
            )

    def __call__(self, batch: Batch) -> None:
        row_state = self.optimizer.read_rows(batch.words.rows)
        table_rows = row_state[0].detach().requires_grad_()
        sentence_count = (batch.sentences.lengths > 0).sum()  # padding adds empty sentences
        mean_loss = self.compute_loss(batch, table_rows) / sentence_count
        gradients = torch.autograd.grad(mean_loss, [*self.optimizer.parameters, table_rows], materialize_grads=True)
        self.optimizer.step_with_rows(gradients, batch.words.rows, row_state)

    def compute_loss(self, batch: Batch, table_rows: Tensor) -> Tensor:
        """Returns the loss, summed over `batch`. `table_rows` holds `batch.words.rows` of the word table."""
        network = self.network
        kernels = self.kernels
        sentences = batch.sentences
        ragged = Ragged(sentences.starts, sentences.lengths)
        dropout = self._create_dropout(sentences.sentence_ids, len(sentences.lengths))

        word_embeddings = network.word_embedder(batch.words, table_rows, self.pretrained, kernels)
        projected_words = network.project_words(word_embeddings.index_select(0, sentences.tokens), kernels, dropout)
        context_features, language_model_loss = self._create_context_features(batch, dropout)
        output = network(projected_words, ragged, kernels, context_features=context_features, dropout=dropout)

        tags = sentences.tags.view(len(sentences.tokens), -1)
        loss = self._compute_tagging_loss(output.emissions, tags, ragged)
        if isinstance(network, LayeredBiLstmCrf):
            loss = loss + self._compute_upper_layer_loss(network, batch, output.states)
        self.loss_sum += loss.detach()
        return loss if language_model_loss is None else loss + language_model_loss

    def _create_dropout(self, sentence_ids: Tensor, sentence_count: int) -> Dropout:
        settings = self.spec.settings
        return Dropout(
            rate=settings.dropout,
            recurrent_rate=settings.recurrent_dropout,
            sentence_ids=sentence_ids if settings.locked_dropout else None,
            sentence_count=sentence_count,
        )

    def _compute_tagging_loss(self, emissions: Sequence[Tensor], tags: Tensor, ragged: Ragged) -> Tensor:
        return compute_crf_loss(emissions, self.network.heads.get_masked_transitions(), tags, ragged, self.kernels)

    def _compute_upper_layer_loss(self, network: LayeredBiLstmCrf, batch: Batch, states: Tensor) -> Tensor:
        """Returns the total loss of the layers above the first. Each pools the gold entities of the layer below."""
        spec = self.spec
        tag_set = TagSet(spec.groups[0].labels)
        tags = spec.train_tags[batch.token_indices]
        lengths = spec.encoded.train.lengths[batch.sentence_indices]
        loss = states.new_zeros(())
        for layer, sentence_offsets in zip(spec.upper_layers, self._upper_layer_offsets):
            pooling = tag_set.compute_pooling(tags[:, 0], lengths)
            if not len(pooling.token_indices):
                break
            lengths = pooling.lengths
            tags = layer.tags[expand_ranges(sentence_offsets[batch.sentence_indices], lengths)]
            ragged = create_ragged(lengths, self.kernels.device)
            sentence_ids = self._to_index_tensor(np.repeat(np.arange(len(lengths)), lengths))
            dropout = self._create_dropout(sentence_ids, len(lengths))
            emissions, states = network.forward_upper_layer(states, pooling, ragged, self.kernels, dropout)
            loss = loss + self._compute_tagging_loss(emissions, self._to_index_tensor(tags), ragged)
        return loss

    def _create_context_features(self, batch: Batch, dropout: Dropout) -> tuple[ContextFeatures | None, Tensor | None]:
        """Returns the contextual inputs and the weighted language-model loss. Each is None if it does not apply."""
        if self.network.context is None:
            return None, None
        spec = self.spec
        device = self.kernels.device
        embeddings = [embedder.get_rows(batch.token_indices).to(device) for embedder in spec.encoded.train_embeddings]
        if self._transformer is not None:
            embeddings.append(self._transformer(self._subwords, batch.sentence_indices, batch.token_indices))
        tag_features = None
        if spec.train_tag_features is not None:
            tag_features = self._to_index_tensor(spec.train_tag_features[batch.token_indices])
        char_states, language_model_loss = self._compute_char_states(batch, dropout)
        return ContextFeatures(embeddings, tag_features, char_states), language_model_loss

    def _compute_char_states(self, batch: Batch, dropout: Dropout) -> tuple[list[Tensor], Tensor | None]:
        """Returns each direction's character states just after each token, and the weighted language-model loss."""
        char_encoder = self.network.sentence_char_encoder
        if char_encoder is None:
            return [], None
        kernels = self.kernels
        corpus = self.spec.encoded.train
        word_features = self.spec.encoded.word_features
        word_indices = corpus.tokens[batch.token_indices]
        characters = encode_characters(
            word_features.char_ids,
            word_features.starts[word_indices],
            word_features.lengths[word_indices],
            corpus.lengths[batch.sentence_indices],
            char_encoder.boundary_ids,
        ).to(kernels.device)
        if self._language_model_head is None:
            return char_encoder(characters, characters.boundary_indices, kernels), None

        # The language model reads each direction's state just before the token, which is at the opposite boundary.
        output_indices = torch.cat([characters.boundary_indices, characters.boundary_indices.flip(0)], 1)
        forward_states, backward_states = char_encoder(characters, output_indices, kernels)
        forward_after, forward_before = forward_states.chunk(2)
        backward_after, backward_before = backward_states.chunk(2)
        states_before = [dropout(forward_before, kernels), dropout(backward_before, kernels)]
        loss = self._language_model_head(states_before, word_indices, kernels)
        return [forward_after, backward_after], self.spec.settings.lm_loss * loss

    def _to_index_tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).long().to(self.kernels.device)


def _load_pretrained_vectors(vectors: Array | None, device: torch.device) -> Tensor | None:
    if vectors is None:
        return None
    with warnings.catch_warnings():
        # Runs share one read-only array, and none of them writes to the tensor.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(vectors).to(device)


def _scale_weight_decay(settings: Settings, sentence_count: int) -> Settings:
    """Returns `settings` with the weight decay reduced if an epoch has more than `weight_decay_batches` batches.

    Every step decays the weights, so a long epoch would otherwise erase what its first batches taught.
    """
    batch_count = math.ceil(sentence_count / settings.batch_size)
    fraction = min(1, (settings.weight_decay_batches or math.inf) / batch_count)
    return settings.model_copy(update={"weight_decay": fraction * settings.weight_decay})
