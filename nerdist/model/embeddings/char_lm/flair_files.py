"""Reads Flair's language model files. They are pickles, from which only tensors and plain values are constructed."""

import codecs
import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import torch

from nerdist.errors import NerdistError
from nerdist.kernels import get_torch_gate_order
from nerdist.model.embeddings.char_lm.weights import CharLmWeights


class FlairModel(NamedTuple):
    is_forward: bool
    weights: CharLmWeights


class _FlairDictionary:
    """Receives the attributes of a pickled `flair.data.Dictionary`."""

    item2idx: dict[bytes, int]


_ALLOWED_GLOBALS: dict[str, Any] = {
    "flair.data.Dictionary": _FlairDictionary,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    "builtins.int": int,
    "__builtin__.long": int,
    "_codecs.encode": codecs.encode,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
}


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only `_ALLOWED_GLOBALS`. torch's `weights_only` unpickler does not support Flair's pickle protocol."""

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}"
        if qualified_name not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {qualified_name}")
        target = _ALLOWED_GLOBALS[qualified_name]
        # A pickle can set attributes on the objects that it receives, so it gets a new wrapper of each function.
        return target if isinstance(target, type) else lambda *arguments: target(*arguments)


def _load_restricted_pickle(file: IO[bytes], **options: Any) -> Any:
    return _RestrictedUnpickler(file, **options).load()


_RESTRICTED_PICKLE_MODULE = SimpleNamespace(
    __name__="restricted_pickle", Unpickler=_RestrictedUnpickler, load=_load_restricted_pickle
)


def read_flair_file(path: Path) -> FlairModel:
    try:
        with path.open("rb") as file:
            content = torch.load(file, "cpu", _RESTRICTED_PICKLE_MODULE, weights_only=False)
        return FlairModel(bool(content["is_forward_lm"]), _convert_weights(content))
    except Exception as error:  # a damaged pickle can raise any exception
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise NerdistError(f"{path} is not a Flair language model that nerdist can read: {reason}.") from None


def _convert_weights(content: dict[str, Any]) -> CharLmWeights:
    state = content["state_dict"]
    bos = content.get("document_delimiter", "\n")
    if content.get("recurrent_type", "LSTM").upper() != "LSTM" or len(bos) != 1:
        raise ValueError("it must be an LSTM, with a document delimiter of one character")
    rows_by_item = {item.decode(): row for item, row in content["dictionary"].item2idx.items()}
    characters = "".join(item for item in rows_by_item if len(item) == 1)
    table_rows = [0, *(rows_by_item[character] for character in characters)]
    gate_order = get_torch_gate_order(content["hidden_size"])

    weights = {"table": state["encoder.weight"][table_rows]}
    for layer in range(content["nlayers"]):
        weights[f"entry.{layer}"] = state[f"rnn.weight_ih_l{layer}"][gate_order].T
        weights[f"recurrent.{layer}"] = state[f"rnn.weight_hh_l{layer}"][gate_order].T
        weights[f"bias.{layer}"] = (state[f"rnn.bias_ih_l{layer}"] + state[f"rnn.bias_hh_l{layer}"])[gate_order]
    if "proj.weight" in state:
        weights["exit"] = state["proj.weight"].T
        weights["exit_bias"] = state["proj.bias"]
    weights = {name: weight.detach().float().contiguous() for name, weight in weights.items()}
    return CharLmWeights(characters, bos, weights)
