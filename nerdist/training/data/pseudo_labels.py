"""Converts a teacher's span marginals to a student's soft targets.

A soft target is PATH_COUNT valid tag paths, and a span is on a fraction of them that equals its probability. The mean
loss of those paths is the cross-entropy with the teacher, at a cost that does not depend on the number of labels.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nerdist.corpus import Sentence, Span
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.features.tag_set import TagSet
from nerdist.nesting import Group, LabelLevel

PATH_COUNT = 8


def keep_probable_spans(sentence: Sentence) -> Sentence:
    """Returns `sentence` with the entities that are more likely than not, for learners without soft targets."""
    return replace(sentence, entities=[span for span in sentence.entities if _get_probability(span) > 0.5])


def encode_soft_tags(group: Group, sentences: Sequence[Sentence]) -> Array:
    """Returns [tokens, PATH_COUNT]: the tag paths of `group`, given `sentences` whose entities have probabilities."""
    rng = np.random.default_rng(0)
    spans_by_path: list[list[Sequence[Span]]] = [[()] * len(sentences) for _ in range(PATH_COUNT)]
    for index, sentence in enumerate(sentences):
        members = infer_label_levels(sentence.entities)
        if spans := [span for span, member in zip(sentence.entities, members) if member in group.members]:
            for path_spans, sentence_spans in zip(spans_by_path, _distribute_spans(spans, rng)):
                path_spans[index] = sentence_spans
    lengths = np.array([len(sentence.tokens) for sentence in sentences])
    tag_set = TagSet(group.labels)
    return np.stack([tag_set.encode_spans(path_spans, lengths) for path_spans in spans_by_path], 1)


def _get_probability(span: Span) -> float:
    return 1.0 if span.score is None else span.score


def infer_label_levels(spans: Sequence[Span]) -> list[LabelLevel]:
    """Returns the label and nesting level of each of one sentence's `spans`, whose scores are probabilities.

    A span inside a probable one of its label is nested in it only if their probabilities sum to more than 1. Otherwise
    it may be an alternative boundary of the same entity.
    """
    probable_spans = defaultdict[tuple[str, int], list[Span]](list)
    for span in spans:
        if _get_probability(span) > 0.5:
            for token_index in range(span.start, span.end):
                probable_spans[span.label, token_index].append(span)
    members = []
    for span in spans:
        min_probability = 1.001 - _get_probability(span)  # with a margin for rounding errors
        outer_count = sum(
            outer != span and outer.end >= span.end and _get_probability(outer) > min_probability
            for outer in probable_spans.get((span.label, span.start), ())
        )
        members.append(LabelLevel(span.label, 1 + outer_count))
    return members


def _distribute_spans(spans: Sequence[Span], rng: np.random.Generator) -> list[list[Span]]:
    """Returns each path's spans. The most probable spans go first, each to paths on which its tokens are free."""
    spans_by_path: list[list[Span]] = [[] for _ in range(PATH_COUNT)]
    covered_by_path: list[set[int]] = [set() for _ in range(PATH_COUNT)]
    for span in sorted(spans, key=lambda span: -_get_probability(span)):
        token_indices = range(span.start, span.end)
        path_count = int(PATH_COUNT * _get_probability(span) + rng.random())  # rounded without bias
        free_paths = [index for index, covered in enumerate(covered_by_path) if covered.isdisjoint(token_indices)]
        for index in free_paths[:path_count]:
            spans_by_path[index].append(span)
            covered_by_path[index].update(token_indices)
    return spans_by_path
