"""Comparing a model's predictions with gold entities."""

from nerdist.corpus import Document, Passages, flatten_documents
from nerdist.corpus.formats.reading import remove_entities
from nerdist.model.nested import NestedModel
from nerdist.scoring import AlignedSentence, Scores, compute_scores


def align_predictions(model: NestedModel, passages: Passages) -> list[AlignedSentence]:
    """Returns each sentence with all its gold spans and its predicted spans."""
    documents = []
    for passage in passages:
        sentences, _ = flatten_documents([passage])
        documents.append(remove_entities(Document(sentences), model.tokenizer))
    gold_sentences, document_ids = flatten_documents(passages)
    predicted_sentences, _ = flatten_documents(model.annotate(documents))
    return [
        AlignedSentence(gold, gold.get_output_spans(), predicted.get_output_spans(), document_id)
        for gold, predicted, document_id in zip(gold_sentences, predicted_sentences, document_ids)
    ]


def score_model(model: NestedModel, passages: Passages) -> Scores:
    """Returns the exact-match scores of the predictions of `model` against the entities of `passages`."""
    sentences = align_predictions(model, passages)
    return compute_scores((sentence.gold for sentence in sentences), (sentence.predicted for sentence in sentences))
