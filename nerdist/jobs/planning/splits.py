"""Reading and validating the train, dev and test data of a request."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nerdist.config import Settings
from nerdist.corpus import (
    Document,
    Source,
    compute_fingerprint,
    get_sentences,
    read,
    segment_documents,
    split_train_dev,
    summarize_warnings,
)
from nerdist.errors import NerdistError
from nerdist.jobs.planning.request import Request
from nerdist.model import IndexedCorpus


@dataclass(frozen=True, kw_only=True)
class Splits:
    """The gold data of a job. Train and dev are segmented into sentences."""

    train: list[Document]  # includes dev under `train_on_dev`
    dev: list[Document]
    test: list[Document]
    label_counts: Counter[str]  # of the training entities
    fingerprints: dict[str, str]  # by MLflow parameter name
    read_warnings: list[str]


def read_splits(request: Request, settings: Settings) -> Splits:
    """Reads the request's corpora. Without a dev corpus, it holds out a fraction of train."""

    def read_corpus(source: Source | None) -> list[Document]:
        return [] if source is None else read(source, language=settings.language, **request.read_options)

    train = read_corpus(request.train)
    dev = read_corpus(request.dev)
    test = read_corpus(request.test)
    read_warnings = summarize_warnings(get_sentences([*train, *dev, *test]))
    train = segment_documents(train)
    dev = segment_documents(dev)
    if request.dev is None:
        train, dev = split_train_dev(train, dev_fraction=settings.dev_share, seed=settings.seed)
    if settings.train_on_dev:
        train = [*train, *dev]

    # Indexing raises for an overlong test sentence, which would otherwise fail the job after training.
    IndexedCorpus.from_sentences([sentence for sentence in get_sentences(test) if sentence.text is None])
    splits = create_splits(train, dev, test, read_warnings)
    if not splits.label_counts:
        raise NerdistError(f"{request.train} has no entities to train on. Check it with: nerdist inspect FILE")
    if not any(sentence.tokens for sentence in get_sentences(dev)):
        raise NerdistError(f"{request.dev} has no tokens. Give another --dev, or none to hold some out of train.")
    return splits


def create_splits(
    train: list[Document], dev: list[Document], test: Sequence[Document] = (), read_warnings: Sequence[str] = ()
) -> Splits:
    """Returns the splits with their label counts and fingerprints. It validates nothing."""
    return Splits(
        train=train,
        dev=dev,
        test=list(test),
        label_counts=Counter(span.label for sentence in get_sentences(train) for span in sentence.entities),
        fingerprints={"train_fingerprint": compute_fingerprint(train), "dev_fingerprint": compute_fingerprint(dev)},
        read_warnings=list(read_warnings),
    )
