"""Writes the graphs, the vectors and the manifest of an export. docs/onnx.md specifies them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx

from nerdist.errors import NerdistError
from nerdist.exporting.graphs.crf import build_crf_graph
from nerdist.exporting.graphs.network import build_emissions_graph, build_words_graph
from nerdist.exporting.runtime.loading import MANIFEST_FILE
from nerdist.exporting.runtime.predictor import CRF_FILE, EMISSIONS_FILE, TRANSITIONS_FILE, WORDS_FILE
from nerdist.exporting.vector_files import limit_vectors, write_vectors
from nerdist.model.features.vector_table import VectorTable
from nerdist.model.locking import preserve_rng_state
from nerdist.model.nested import NestedModel
from nerdist.model.part import Part, format_part_name
from nerdist.model.tagger.composite import CompositeTagger, Delegate
from nerdist.model.tagger.decoder import DecodingOptions
from nerdist.model.tagger.part import Tagger

FORMAT_KEY = "nerdist_export"
_FORMAT_VERSION = 1


def check_is_exportable(model: NestedModel) -> None:
    """Raises NerdistError unless every part of `model` is a BiLSTM-CRF over words and their characters."""
    for part in model.parts:
        networks = _iter_networks(part) if isinstance(part, Tagger) else [part]
        for reason in filter(None, map(_describe_unsupported_feature, networks)):
            raise NerdistError(
                f"Cannot export the part {format_part_name(part.groups)}, because it {reason}. Only taggers over "
                "words and their characters can be exported. Distil this model into one, and export that: "
                "nerdist train --teacher MODEL --train PATH --unlabelled PATH --output STUDENT"
            )


def _describe_unsupported_feature(part: Part) -> str | None:
    if not isinstance(part, Tagger):
        return "is not a BiLSTM-CRF"
    if part.embedders:
        return "reads a transformer or a character language model"
    if part.input_groups:
        return "reads the tags of other groups"
    if part.config.sentence_characters:
        return "reads the characters of whole sentences"
    return "is layered" if part.config.layered else None


def write_model_files(
    model: NestedModel, directory: Path, *, package_name: str, max_vectors: int | None, quantize: bool
) -> list[str]:
    """Writes an exportable `model` to the new `directory`, and returns the relative paths of its files."""
    directory.mkdir()
    taggers = cast(list[Tagger], model.parts)
    networks = [network for tagger in taggers for network in _iter_networks(tagger)]
    manifest = {
        FORMAT_KEY: _FORMAT_VERSION,
        "package": package_name,
        "labels": model.labels,
        "merger": model.merger.to_dict(),
        "vectors": _write_all_vectors(networks, directory, max_vectors, quantize),
        "parts": [_write_part(tagger, directory, f"parts/{index}", quantize) for index, tagger in enumerate(taggers)],
    }
    file_names = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest | {"files": file_names}))
    return [MANIFEST_FILE, *file_names]


def _get_delegates(tagger: Tagger) -> Sequence[Delegate]:
    return tagger.delegates if isinstance(tagger, CompositeTagger) else ()


def _iter_networks(tagger: Tagger) -> Iterator[Tagger]:
    yield tagger
    yield from (delegate.tagger for delegate in _get_delegates(tagger))


def _get_vectors_directory(vectors: VectorTable) -> str:
    return f"vectors/{vectors.fingerprint}"


def _write_all_vectors(
    taggers: Sequence[Tagger], directory: Path, max_vectors: int | None, quantize: bool
) -> dict[str, list[str]]:
    """Writes each distinct table once, and returns the names of its arrays by its directory."""
    # A word with a learned row keeps its vector, because that row holds only the difference from it.
    required_words = sorted({word for tagger in taggers for word in tagger.vocabulary.words})
    array_names = {}
    for tagger in taggers:
        vectors: VectorTable | None = tagger.vectors
        if vectors is None or (name := _get_vectors_directory(vectors)) in array_names:
            continue
        if max_vectors is not None:
            vectors = limit_vectors(vectors, max_vectors, required_words)
        array_names[name] = write_vectors(vectors, directory / name, quantize=quantize)
    return array_names


def _write_part(tagger: Tagger, directory: Path, part_directory: str, quantize: bool) -> dict[str, Any]:
    """Writes the networks of a part, and returns its entry of the manifest."""
    metadata = tagger.metadata
    network = _write_network(tagger, directory, part_directory, quantize)
    delegates = []
    for index, delegate in enumerate(_get_delegates(tagger)):
        delegate_network = _write_network(delegate.tagger, directory, f"{part_directory}/delegate_{index}", quantize)
        delegates.append({"members": sorted(delegate.members), "network": delegate_network})
    return {
        "groups": [group.members for group in tagger.groups],
        "head_labels": [tag_set.labels for tag_set in tagger.tag_sets],
        "decoding": asdict(DecodingOptions.from_settings(metadata.settings)),
        "network": network,
        "delegates": delegates,
        "merger": metadata.merger.to_dict(),
        "tokenizer_rules": metadata.tokenizer_rules.to_dict(),
        "settings": metadata.settings,
        "digest": tagger.compute_digest(),
    }


def _write_network(tagger: Tagger, directory: Path, network_directory: str, quantize: bool) -> dict[str, Any]:
    """Writes the graphs of `tagger`, without its delegates, and returns their description."""
    with preserve_rng_state():
        network = tagger.create_network()
    network.load_state_dict(tagger.weights, assign=True)
    network.requires_grad_(False)
    vocabulary = tagger.vocabulary
    graphs = {
        WORDS_FILE: build_words_graph(
            network,
            character_count=len(vocabulary.characters),
            has_vectors=tagger.vectors is not None,
            quantize=quantize,
        ),
        EMISSIONS_FILE: build_emissions_graph(network, quantize=quantize),
    }
    target = directory / network_directory
    target.mkdir(parents=True)
    for index, (tag_set, transitions) in enumerate(zip(tagger.tag_sets, network.heads.get_masked_transitions())):
        matrix = transitions.contiguous().numpy()
        graphs[CRF_FILE.format(head_index=index)] = build_crf_graph(tag_set, matrix)
        np.save(target / TRANSITIONS_FILE.format(head_index=index), matrix)
    for name, graph in graphs.items():
        onnx.save_model(graph, target / name)
    return {
        "directory": network_directory,
        "words": vocabulary.words,
        "characters": vocabulary.characters,
        "vectors": None if tagger.vectors is None else _get_vectors_directory(tagger.vectors),
    }
