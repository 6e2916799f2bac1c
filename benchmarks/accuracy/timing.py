"""Measures how fast a trained model tags documents that are new to its process."""

import nerdist
from benchmarks.harness import Metrics, count_tokens, dispatch, measure_seconds
from nerdist.corpus import Document

_DURATION_SECONDS = 5
_CALIBRATION_TOKEN_COUNT = 2000  # these are timed first, to choose how many tokens fill the duration


def _take_documents(documents: list[Document], min_token_count: float) -> tuple[list[Document], int]:
    """Returns the shortest prefix with `min_token_count` tokens, or all documents, and its token count."""
    token_count = 0
    for document_count, document in enumerate(documents, 1):
        token_count += count_tokens(document.sentences)
        if token_count >= min_token_count:
            return documents[:document_count], token_count
    return documents, token_count


def measure_prediction(model_directory: str, corpus_path: str) -> Metrics:
    model = nerdist.load(model_directory)
    documents = nerdist.read(corpus_path)
    model.predict([["Warming", "up"]])
    calibration_documents, token_count = _take_documents(documents, _CALIBRATION_TOKEN_COUNT)
    estimated_rate = token_count / measure_seconds(lambda: model.annotate(calibration_documents))
    remaining_documents = documents[len(calibration_documents) :]
    timed_documents, token_count = _take_documents(remaining_documents, _DURATION_SECONDS * estimated_rate)
    return {"predict": token_count / measure_seconds(lambda: model.annotate(timed_documents))}


if __name__ == "__main__":
    dispatch(measure_prediction)
