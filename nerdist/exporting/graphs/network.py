"""The graphs of a tagger's network, recorded by running its own forward pass on symbolic tensors."""

from typing import Any

import numpy as np
import onnx
import torch

from nerdist.exporting.graphs.builder import GraphBuilder, GraphOutput, create_range
from nerdist.exporting.graphs.kernels import OnnxKernels
from nerdist.exporting.graphs.sequences import compute_starts
from nerdist.kernels import Ragged
from nerdist.model.batches import WordBatch
from nerdist.model.tagger.network import BiLstmCrf


def build_words_graph(
    network: BiLstmCrf, *, character_count: int, has_vectors: bool, quantize: bool
) -> onnx.ModelProto:
    """Returns the graph of everything that depends only on the word. `character_count` excludes the unknown one."""
    builder = GraphBuilder()
    kernels = OnnxKernels(quantize=quantize)
    word_rows = builder.add_input("word_rows", np.int64, ["words"])
    pretrained = builder.add_input("pretrained", np.float32, ["words", network.word_table.shape[1]])
    char_ids = builder.add_input("char_ids", np.int64, ["characters"])
    lengths = builder.add_input("char_counts", np.int64, ["words"])
    fields: dict[str, Any] = {
        "alphabet": torch.arange(1 + character_count),
        "char_ids": char_ids,
        "starts": compute_starts(lengths),
        "lengths": lengths,
        "pretrained_indices": create_range(word_rows.size(0)),
        "rows": None,  # the embedder gets the whole word table
        "inverse_indices": word_rows,
    }
    embeddings = network.word_embedder(
        WordBatch(**fields), network.word_table, pretrained if has_vectors else None, kernels
    )
    projected: Any = network.project_words(embeddings, kernels)
    output = GraphOutput(projected, ["words", network.encoder.projected_width])
    return builder.build_model("words", {"projected_words": output})


def build_emissions_graph(network: BiLstmCrf, *, quantize: bool) -> onnx.ModelProto:
    """Returns the graph from the output of the words graph to each head's emissions."""
    builder = GraphBuilder()
    projected = builder.add_input("projected_words", np.float32, ["words", network.encoder.projected_width])
    word_indices = builder.add_input("word_indices", np.int64, ["tokens"])
    lengths: Any = builder.add_input("token_counts", np.int64, ["sentences"])
    starts: Any = compute_starts(lengths)
    output = network(projected, Ragged(starts, lengths), OnnxKernels(quantize=quantize), word_indices=word_indices)
    outputs = {}
    for head_index, (emissions, tag_count) in enumerate(zip(output.emissions, network.tag_counts)):
        outputs[f"emissions_{head_index}"] = GraphOutput(emissions, ["tokens", tag_count])
    return builder.build_model("emissions", outputs)
