"""A retrained tagger that delegates some labels to frozen earlier versions of itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from safetensors.torch import load_file

from nerdist.model.features.indexed_corpus import IndexedCorpus
from nerdist.model.features.tag_set import SpansBySentence
from nerdist.model.part import WEIGHTS_FILE, SharedWeightsLoader, TrainingMetadata
from nerdist.model.shared_weights import SharedWeights, hash_tensors
from nerdist.model.tagger.delegation import Delegation
from nerdist.model.tagger.part import Tagger
from nerdist.nesting import Group, LabelLevel


class Delegate(NamedTuple):
    """An earlier version of a tagger, with the same groups, and the members that it predicts."""

    tagger: Tagger
    members: frozenset[LabelLevel]


@dataclass(frozen=True, kw_only=True)
class CompositeTagger(Tagger):
    """A retrained tagger, described by the inherited fields, and delegates whose spans take precedence over its own."""

    delegates: tuple[Delegate, ...] = ()

    kind = "composite"

    @property
    def shared_weights(self) -> list[SharedWeights]:
        weights = super().shared_weights
        for delegate in self.delegates:
            weights += delegate.tagger.shared_weights
        return weights

    def with_device(self, device: str) -> Self:
        delegates = tuple(Delegate(tagger.with_device(device), members) for tagger, members in self.delegates)
        return replace(super().with_device(device), delegates=delegates)

    def predict(
        self, corpus: IndexedCorpus, input_spans: Mapping[Group, SpansBySentence] | None = None, min_score: float = 0
    ) -> list[SpansBySentence]:
        predictions = super().predict(corpus, input_spans, min_score)
        for tagger, members in self.delegates:
            delegated_predictions = tagger.predict(corpus, input_spans, min_score)
            delegation = Delegation(self.groups, members, self.metadata.merger, is_layered=self.config.layered)
            predictions = delegation.replace_spans(predictions, delegated_predictions, min_score)
        return predictions

    def compute_digest(self) -> str:
        delegates = [[tagger.compute_digest(), *sorted(map(str, members))] for tagger, members in self.delegates]
        return hash_tensors({}, [super().compute_digest(), delegates])

    def save(self, directory: Path) -> dict[str, Any]:
        descriptions = []
        for index, (tagger, members) in enumerate(self.delegates):
            descriptions.append(tagger.save(directory) | {"members": sorted(members)})
            (directory / WEIGHTS_FILE).rename(_get_weights_path(directory, index))
        return super().save(directory) | {"delegates": descriptions}

    @classmethod
    def load(
        cls, directory: Path, description: dict[str, Any], metadata: TrainingMetadata, loader: SharedWeightsLoader
    ) -> Self:
        delegates = []
        for index, delegate_description in enumerate(description["delegates"]):
            tagger = Tagger.load(directory, description | delegate_description, metadata, loader)
            tagger = replace(tagger, weights=load_file(_get_weights_path(directory, index)))
            members = frozenset(LabelLevel(*member) for member in delegate_description["members"])
            delegates.append(Delegate(tagger, members))
        return replace(super().load(directory, description, metadata, loader), delegates=tuple(delegates))


def select_delegates(tagger: Tagger, members: Collection[LabelLevel]) -> list[Delegate]:
    """Returns the networks that predict `members` in `tagger`: its delegates, and itself for the remaining members."""
    inherited = tagger.delegates if isinstance(tagger, CompositeTagger) else ()
    remaining = frozenset(members).difference(*(delegate.members for delegate in inherited))
    delegates = [Delegate(delegate.tagger, delegate.members.intersection(members)) for delegate in inherited]
    delegates.append(Delegate(Tagger(**_get_fields(tagger)), remaining))
    return [delegate for delegate in delegates if delegate.members]


def add_delegates(tagger: Tagger, delegates: Sequence[Delegate]) -> CompositeTagger:
    """Returns `tagger` with `delegates`, which then decode with its settings."""
    adapted = tuple(Delegate(replace(earlier, metadata=tagger.metadata), members) for earlier, members in delegates)
    return CompositeTagger(**_get_fields(tagger), delegates=adapted)


def _get_fields(tagger: Tagger) -> dict[str, Any]:
    return {field.name: getattr(tagger, field.name) for field in fields(Tagger)}


def _get_weights_path(directory: Path, delegate_index: int) -> Path:
    return directory / f"delegate_{delegate_index}.safetensors"
