"""The part of an exported model."""

from collections.abc import Mapping, Sequence

from nerdist.exporting.runtime.predictor import OnnxPredictor
from nerdist.model.features.indexed_corpus import CHUNK_TOKEN_COUNT, IndexedCorpus
from nerdist.model.features.tag_set import SpansBySentence, TagSet
from nerdist.model.part import TrainingMetadata
from nerdist.model.tagger.decoder import create_decoder
from nerdist.model.tagger.delegation import Delegation
from nerdist.nesting.groups import Group, Groups


class OnnxTagger:
    """A tagger that runs on ONNX Runtime. It implements the members of `Part` that prediction uses."""

    input_groups: Groups = ()
    chunk_token_count = CHUNK_TOKEN_COUNT

    def __init__(
        self,
        *,
        groups: Groups,
        metadata: TrainingMetadata,
        digest: str,
        predictor: OnnxPredictor,
        delegates: Sequence[tuple[Delegation, OnnxPredictor]],
    ) -> None:
        self.groups = groups
        self.metadata = metadata
        self._digest = digest
        self._predictor = predictor
        self._delegates = delegates
        self._tag_sets = [TagSet(group.labels) for group in groups]

    def predict(
        self, corpus: IndexedCorpus, input_spans: Mapping[Group, SpansBySentence] | None = None, min_score: float = 0
    ) -> list[SpansBySentence]:
        """Returns each group's spans. `corpus` is one chunk, which `NestedModel` passes while it holds its lock."""
        predictions = self._decode_chunk(self._predictor, corpus, min_score)
        for delegation, predictor in self._delegates:
            delegated_predictions = self._decode_chunk(predictor, corpus, min_score)
            predictions = delegation.replace_spans(predictions, delegated_predictions, min_score)
        return predictions

    def compute_digest(self) -> str:
        """Returns the digest of the part that this one was exported from."""
        return self._digest

    def _decode_chunk(self, predictor: OnnxPredictor, chunk: IndexedCorpus, min_score: float) -> list[SpansBySentence]:
        return create_decoder(predictor, self._tag_sets, self.metadata.settings, min_score).decode_chunk(chunk)
