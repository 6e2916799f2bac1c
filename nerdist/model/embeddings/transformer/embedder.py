"""A Hugging Face encoder whose weights, configuration and tokenizer are stored as one file."""

import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from nerdist.config import Settings
from nerdist.kernels import Kernels
from nerdist.model.embeddings.transformer.encoder import TransformerEncoder, remove_pooler
from nerdist.model.embeddings.transformer.hub import load_hub_model
from nerdist.model.features.indexed_corpus import IndexedCorpus
from nerdist.model.locking import preserve_rng_state
from nerdist.model.shared_weights import PretrainedModel

_RESERVED_POSITION_COUNT = 2  # RoBERTa's position ids start after its padding id
_ATTENTION_DROPOUT_KEYS = ("attention_probs_dropout_prob", "attention_dropout")


class TransformerEmbedder(PretrainedModel):
    """Embeds each token by pooling the states of its subwords. `read_transformer` describes the metadata."""

    kind = "transformer"
    _encoder: TransformerEncoder | None = None

    @property
    def width(self) -> int:
        return self.metadata["width"]

    def create_encoder(self, kernels: Kernels, *, trainable: bool) -> TransformerEncoder:
        if not trainable:
            # int8 is too coarse, as a few dimensions of a transformer's states are far larger than the rest.
            kernels = kernels.for_inference(precise=True)
        return TransformerEncoder(self.metadata, self.weights, kernels, trainable=trainable)

    def with_weights(self, tuned_weights: Mapping[str, Tensor]) -> Self:
        """Returns a copy in which `tuned_weights` replace the weights of the same names."""
        return type(self)(self.metadata, self.weights | _to_float16(tuned_weights))

    @torch.no_grad()
    def embed(self, corpus: IndexedCorpus, kernels: Kernels) -> Tensor:
        if not len(corpus.tokens):
            return torch.empty(0, self.width)
        encoder = self._get_encoder(kernels)
        return encoder(encoder.tokenize_corpus(corpus), np.arange(len(corpus.lengths)), np.arange(len(corpus.tokens)))

    def _get_encoder(self, kernels: Kernels) -> TransformerEncoder:
        if self._encoder is None or self._encoder.kernels.name != kernels.name:
            with preserve_rng_state():  # building the model must not advance the generator of training
                self._encoder = self.create_encoder(kernels, trainable=False)
        return self._encoder


def read_transformer(settings: Settings) -> TransformerEmbedder:
    """Reads `settings.transformer`, which is a name on the Hugging Face hub or a directory."""
    model, tokenizer = load_hub_model(str(settings.transformer), settings.transformer_layers)
    remove_pooler(model)
    config = model.config
    backend_tokenizer = tokenizer.backend_tokenizer
    backend_tokenizer.no_truncation()
    backend_tokenizer.no_padding()
    prefix_ids, suffix_ids = _find_special_token_ids(backend_tokenizer)
    pad_id = tokenizer.pad_token_id or 0
    # The last layer of a frozen model is specialized for its pretraining task, so the upper half of the layers is used.
    averaged_layer_count = 1 if settings.tune_transformer else -(-config.num_hidden_layers // 2)
    metadata = {
        "config": _serialize_config(config),
        "tokenizer": backend_tokenizer.to_str(),
        "opening": prefix_ids,
        "closing": suffix_ids,
        "padding": pad_id,
        "filler": pad_id if tokenizer.unk_token_id is None else tokenizer.unk_token_id,
        "width": config.hidden_size,
        "window": _compute_window(settings.window, config, tokenizer),
        "context": settings.context,
        "pooling": settings.pooling,
        "mixed": averaged_layer_count,
    }
    return TransformerEmbedder(metadata, _to_float16(model.state_dict()))


def _to_float16(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: (weight.half() if weight.is_floating_point() else weight).contiguous() for name, weight in weights.items()
    }


def _find_special_token_ids(backend_tokenizer: Any) -> tuple[list[int], list[int]]:
    """Returns the ids that the tokenizer adds before a sequence, and those that it adds after it."""
    encoding = backend_tokenizer.encode("a")
    text_indices = [index for index, is_special in enumerate(encoding.special_tokens_mask) if not is_special]
    return encoding.ids[: text_indices[0]], encoding.ids[text_indices[-1] + 1 :]


def _compute_window(window: int, config: Any, tokenizer: Any) -> int:
    """Caps `window` at the model's limits. A model without a position limit, such as XLNet, reports -1 or None."""
    position_count = getattr(config, "max_position_embeddings", window) or 0
    limits = (window, tokenizer.model_max_length, position_count - _RESERVED_POSITION_COUNT)
    return min(limit for limit in limits if limit > 0)


def _serialize_config(config: Any) -> dict[str, Any]:
    """Returns the configuration without private keys such as its path.

    Attention dropout is set to 0, as it would disable torch's fused attention kernel on a CPU.
    """
    values = json.loads(config.to_json_string(use_diff=False))
    public_values = {key: value for key, value in values.items() if not key.startswith("_")}
    return public_values | {key: 0.0 for key in _ATTENTION_DROPOUT_KEYS if key in public_values}
