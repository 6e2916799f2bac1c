"""The mapping from the network's attribute paths to the keys and the order of its stored weights."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

# Attribute path -> stored key, for a tensor or for all tensors of a submodule. The stored keys are the model format.
# Their order is the checkpoint format, because the optimizer keeps all parameters in one flat vector.
_STORED_KEYS = {
    "word_embedder.word_table": "word_table",
    "word_embedder.char_table": "char_table",
    "heads.transitions": "transitions",
    "word_embedder.char_lstm": "char_lstm",
    "word_embedder.direction_combiner.inner_projection": "char_join.inner",
    "word_embedder.direction_combiner.gate_projection": "char_join.share",
    "word_embedder.word_combiner.inner_projection": "word_join.inner",
    "word_embedder.word_combiner.gate_projection": "word_join.share",
    "encoder.projection": "word_lstm.entry",
    "encoder.projections": "word_lstm.projections",
    "encoder.recurrent": "word_lstm.recurrent",
    "encoder.highways": "word_lstm.highways",
    "heads.emission_projection": "emit",
    "context.mean": "context.centre",
    "context.scale": "context.scale",
    "context.char_encoder.char_table": "context.char_table",
    "context.char_encoder.space_embedding": "context.space",
    "context.tag_embeddings": "context.hint_tables",
    "context.char_encoder.lstm": "context.char_lstm",
    "context.char_highway": "context.highway",
    "context.projection": "context.projection",
    "span_projection": "fold",
}
_ATTRIBUTE_PATHS = {stored_key: path for path, stored_key in _STORED_KEYS.items()}
_RANKS = {path: rank for rank, path in enumerate(_STORED_KEYS)}


class StoredKeysModule(nn.Module):
    """A root module whose `state_dict`, `load_state_dict` and `named_parameters` use the stored keys and order."""

    def __init__(self) -> None:
        super().__init__()
        self.register_state_dict_post_hook(_rename_to_stored_keys)
        self.register_load_state_dict_pre_hook(_rename_to_attribute_paths)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        parameters = dict(super().named_parameters("", recurse, remove_duplicate))
        for path in sorted(parameters, key=lambda path: _RANKS[_find_prefix(path, _STORED_KEYS)]):
            key = _replace_prefix(path, _STORED_KEYS)
            yield (f"{prefix}.{key}" if prefix else key), parameters[path]


def _find_prefix(name: str, mapping: dict[str, str]) -> str:
    """Returns the key of `mapping` that equals `name` or its leading components. Raises KeyError if there is none."""
    prefix = name
    while prefix not in mapping:
        prefix, separator, _ = prefix.rpartition(".")
        if not separator:
            raise KeyError(name)
    return prefix


def _replace_prefix(name: str, mapping: dict[str, str]) -> str:
    prefix = _find_prefix(name, mapping)
    return mapping[prefix] + name.removeprefix(prefix)


def _rename_in_place(weights: dict[str, Tensor], mapping: dict[str, str]) -> None:
    renamed = {_replace_prefix(name, mapping): weight for name, weight in weights.items()}
    weights.clear()
    weights.update(renamed)


def _rename_to_stored_keys(module: nn.Module, weights: dict[str, Tensor], *_: Any) -> None:
    _rename_in_place(weights, _STORED_KEYS)


def _rename_to_attribute_paths(module: nn.Module, weights: dict[str, Tensor], *_: Any) -> None:
    """`weights` is a copy that `load_state_dict` makes, so the caller's dict keeps its keys."""
    _rename_in_place(weights, _ATTRIBUTE_PATHS)
