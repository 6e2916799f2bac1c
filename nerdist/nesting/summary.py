"""The statistics of a corpus, and the groups that would be planned for it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from nerdist.config import Settings
from nerdist.corpus import Document, Sentence, get_sentences, segment_documents, summarize_warnings
from nerdist.nesting.groups import count_open_spans, count_uncovered_entities
from nerdist.nesting.planning import plan_groups

_MAX_LEAK_EXAMPLE_COUNT = 20


def summarize_corpora(corpora: Mapping[str, Sequence[Document]], settings: Settings) -> dict[str, Any]:
    """Returns the output of `inspect --json` for all `corpora` together.

    The first corpus is treated as the training set, whose sentences are searched for in the others.
    """
    splits = {name: get_sentences(segment_documents(documents)) for name, documents in corpora.items()}
    sentences = list(chain.from_iterable(splits.values()))
    label_counts = Counter(span.label for sentence in sentences for span in sentence.entities)
    groups = plan_groups(sentences, settings)
    uncovered_counts = count_uncovered_entities(groups, sentences, layered=settings.layered)
    nested_count, overlap_counts = _count_overlaps(sentences)
    return {
        "documents": sum(map(len, corpora.values())),
        "sentences": len(sentences),
        "tokens": sum(len(sentence.tokens) for sentence in sentences),
        "entities": label_counts.total(),
        "nested": nested_count,
        "labels": dict(label_counts.most_common()),
        "overlaps": overlap_counts,
        "groups": [group.member_names for group in groups],
        "coverage": 1 - uncovered_counts.total() / max(label_counts.total(), 1),
        "lost": dict(uncovered_counts),
        "remarks": summarize_warnings(sentences),
        "leaks": _find_leaks(splits),
    }


def _count_overlaps(sentences: Sequence[Sentence]) -> tuple[int, dict[str, Counter[str]]]:
    """Returns the number of entities that overlap an outer one, and the overlap counts by inner and outer label."""
    nested_count = 0
    overlap_counts = defaultdict[str, Counter[str]](Counter)
    for sentence in sentences:
        span_labels = {span: span.label for span in sentence.entities}
        for span, outer_label_counts in count_open_spans(span_labels):
            if outer_label_counts:
                nested_count += 1
                overlap_counts[span.label].update(outer_label_counts)
    return nested_count, dict(overlap_counts)


def _find_leaks(splits: Mapping[str, Sequence[Sentence]]) -> list[dict[str, Any]]:
    """Returns, for each split after the first, its sentences with entities that also occur in the first."""
    train_name, *other_names = splits
    if not other_names:
        return []
    train_tokens = {tuple(sentence.tokens) for sentence in splits[train_name]}
    leaks = []
    for name in other_names:
        duplicates = [
            sentence for sentence in splits[name] if sentence.entities and tuple(sentence.tokens) in train_tokens
        ]
        longest_first = sorted(duplicates, key=lambda sentence: -len(sentence.tokens))
        examples = [
            {"place": f"{sentence.file}:{sentence.line}", "text": sentence.with_text().text}
            for sentence in longest_first[:_MAX_LEAK_EXAMPLE_COUNT]
        ]
        leaks.append({"file": name, "source": train_name, "sentences": len(duplicates), "examples": examples})
    return leaks
