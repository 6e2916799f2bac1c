"""Runs a Hugging Face encoder over windows of subwords. On a CPU, its linear layers use nerdist's kernels."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nerdist.errors import NerdistError, import_optional
from nerdist.kernels import Kernels
from nerdist.model.embeddings.transformer.windows import SubwordCorpus, Window
from nerdist.model.features.indexed_corpus import Array, IndexedCorpus, compute_offsets
from nerdist.model.tagger.layers import segment_mean

# The size of a batch in subwords, including padding. The small one is for inference on a CPU.
_SMALL_BATCH_SIZE = 1024
_LARGE_BATCH_SIZE = 32_768
_INITIALIZER_NAMES = ("normal_", "uniform_", "kaiming_uniform_", "trunc_normal_")


class _SkipInitializationMode(TorchFunctionMode):
    """Skips the random initialization of parameters, which takes seconds and is overwritten by the stored weights.

    Other tensors are sampled as usual: `trunc_normal_` resamples into temporaries until all values are within bounds.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _INITIALIZER_NAMES:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):
                return tensor
        return function(*args, **(kwargs or {}))


class _BatchPadding(threading.local):
    """The padding of the batch that the current thread is encoding."""

    shape: tuple[int, ...] = ()
    unpadded_indices: Tensor | None = None  # into the flattened batch; None if no padding is skipped


class TransformerEncoder:
    """A Hugging Face model and its tokenizer, prepared for one backend.

    If `trainable`, every weight requires a gradient except the subword table, which is most of a multilingual model.
    """

    def __init__(
        self, metadata: dict[str, Any], weights: dict[str, Tensor], kernels: Kernels, *, trainable: bool
    ) -> None:
        self.metadata = metadata
        self.kernels = kernels
        self.model = _build_model(metadata["config"], weights)
        self.model.to(kernels.device).train(trainable).requires_grad_(trainable)
        self.model.get_input_embeddings().requires_grad_(False)
        self.tokenizer = import_optional("tokenizers", "transformers").Tokenizer.from_str(metadata["tokenizer"])
        self.tokenizer.encode_special_tokens = True  # tokenizes "[SEP]" in the input as ordinary text
        self._padding = _BatchPadding()
        if kernels.device.type == "cpu":
            self._replace_linear_layers(trainable=trainable)

    def get_trainable_parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def tokenize_corpus(self, corpus: IndexedCorpus) -> SubwordCorpus:
        special_token_count = len(self.metadata["opening"]) + len(self.metadata["closing"])
        return SubwordCorpus(
            corpus,
            self.tokenizer,
            unk_id=self.metadata["filler"],
            max_subword_count=self.metadata["window"] - special_token_count,
            use_context=self.metadata["context"],
        )

    def __call__(self, subwords: SubwordCorpus, sentence_indices: Array, token_indices: Array) -> Tensor:
        """Returns [tokens, width] for the sentences at `sentence_indices`, whose tokens are at `token_indices`."""
        windows = subwords.compute_windows(sentence_indices)
        batches = list(self._iter_batches(windows))
        encode_batch = partial(self._encode_windows, subwords.ids)
        outputs = map(encode_batch, batches) if self.model.training else self.kernels.map(encode_batch, batches)
        states_by_window: dict[Window, Tensor] = {}
        for batch, batch_states in zip(batches, outputs):
            states_by_window.update(zip(batch, batch_states))
        states = torch.cat([states_by_window[window] for window in windows])
        return self._pool_subwords(states, subwords.subword_counts[token_indices])

    def _replace_linear_layers(self, *, trainable: bool) -> None:
        for layer in self.model.modules():
            if type(layer) is nn.Linear:
                # The inference kernels cache a packed matrix for each tensor object, so a frozen layer keeps one.
                frozen_weight = None if trainable else layer.weight.T
                layer.forward = partial(self._apply_linear, layer, frozen_weight)  # type: ignore[method-assign]

    def _apply_linear(self, layer: nn.Linear, frozen_weight: Tensor | None, inputs: Tensor) -> Tensor:
        """[..., in_features] -> [..., out_features], with zeros at the padding, which is not computed"""
        weight = layer.weight.T if frozen_weight is None else frozen_weight
        rows = inputs.reshape(-1, layer.in_features)
        unpadded_indices = self._padding.unpadded_indices
        if unpadded_indices is None or inputs.shape[:-1] != self._padding.shape:
            outputs = self.kernels.linear(rows, weight, layer.bias)
        else:
            unpadded_outputs = self.kernels.linear(rows.index_select(0, unpadded_indices), weight, layer.bias)
            outputs = unpadded_outputs.new_zeros(len(rows), layer.out_features)
            outputs.index_copy_(0, unpadded_indices, unpadded_outputs)
        return outputs.view(*inputs.shape[:-1], -1)

    def _iter_batches(self, windows: Sequence[Window]) -> Iterator[list[Window]]:
        """Groups the windows by length. Training uses large batches, as each costs a gradient of every weight."""
        is_cpu_inference = not self.model.training and self.kernels.device.type == "cpu"
        batch_size = _SMALL_BATCH_SIZE if is_cpu_inference else _LARGE_BATCH_SIZE
        sorted_windows = sorted(windows, key=lambda window: -window.length)
        start = 0
        while start < len(sorted_windows):
            window_count = max(1, batch_size // sorted_windows[start].length)
            yield sorted_windows[start : start + window_count]
            start += window_count

    def _encode_windows(self, ids: Array, windows: Sequence[Window]) -> list[Tensor]:
        """Returns the output states of each window, [output subwords, width]."""
        input_ids, mask = self._pad_windows(ids, windows)
        # XLNet's layers take [length, batch], which has the same shape as [batch, length] in a square batch.
        skips_padding = not mask.all() and mask.shape[0] != mask.shape[1]
        self._padding.shape = mask.shape
        self._padding.unpadded_indices = torch.from_numpy(np.flatnonzero(mask)) if skips_padding else None

        device = self.kernels.device
        uses_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16):
            outputs = self.model(
                input_ids=torch.from_numpy(input_ids).to(device),
                attention_mask=torch.from_numpy(mask.astype(np.int64)).to(device),
                output_hidden_states=True,
            )
        averaged_layers = outputs.hidden_states[-self.metadata["mixed"] :]
        states = reduce(torch.add, averaged_layers).float() / len(averaged_layers)
        states = states[:, len(self.metadata["opening"]) :]
        return [states[index, window.output_slice] for index, window in enumerate(windows)]

    def _pad_windows(self, ids: Array, windows: Sequence[Window]) -> tuple[Array, Array]:
        """Returns the input ids with special tokens, and the attention mask. Both are [windows, max length]."""
        prefix_ids = self.metadata["opening"]
        suffix_ids = self.metadata["closing"]
        sequences = [np.array([*prefix_ids, *ids[window.start : window.end], *suffix_ids]) for window in windows]
        lengths = np.array([len(sequence) for sequence in sequences])
        mask = np.arange(lengths.max()) < lengths[:, None]
        input_ids = np.full(mask.shape, self.metadata["padding"])
        input_ids[mask] = np.concatenate(sequences)
        return input_ids, mask

    def _pool_subwords(self, states: Tensor, subword_counts: Array) -> Tensor:
        """[subwords, width] -> [tokens, width]"""
        pooling = self.metadata["pooling"]
        if pooling == "mean":
            return segment_mean(states, subword_counts)
        indices = compute_offsets(subword_counts) if pooling == "first" else subword_counts.cumsum() - 1
        return states.index_select(0, torch.from_numpy(indices).to(states.device))


def _build_model(stored_config: dict[str, Any], weights: dict[str, Tensor]) -> Any:
    transformers = import_optional("transformers", "transformers")
    with _SkipInitializationMode():
        config = transformers.AutoConfig.for_model(**stored_config)
        model = transformers.AutoModel.from_config(config, dtype=torch.float32)
    remove_pooler(model)
    missing_keys = model.load_state_dict(weights, strict=False).missing_keys
    if missing_keys:
        raise NerdistError(f"The stored transformer lacks {missing_keys[0]}, which this version of transformers needs.")
    return model


def remove_pooler(model: Any) -> None:
    """Removes the pooling layer, whose output is unused, and for which most checkpoints have no weights."""
    if getattr(model, "pooler", None) is not None:
        model.pooler = None
