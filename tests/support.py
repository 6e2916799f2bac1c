"""Small settings, data and models that several test modules share."""

from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from nerdist.config import load_settings
from nerdist.corpus import Document, get_sentences, read
from nerdist.corpus.sample import write_sample
from nerdist.model import NestedModel, WordVectors
from nerdist.nesting import plan_groups
from nerdist.training import TrainingData, train_tagger

TINY_SETTINGS = {
    "word_width": 16,
    "char_width": 8,
    "char_hidden": 12,
    "word_hidden": 24,
    "gate_width": 8,
    "lr": 0.02,
    "dropout": 0.1,
    "epochs": 2,
    "device": "cpu",
}
FLAIR_FILES = [str(Path(__file__).with_name("flair_files") / name) for name in ("forward.pt", "backward.pt")]
_SPECIAL_TOKENS = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
_TRANSFORMER_DIRECTORY = TemporaryDirectory()  # deleted when the process exits


@cache
def load_sample_sentences(split):
    with TemporaryDirectory() as directory:
        write_sample(Path(directory))
        return get_sentences(read(Path(directory, f"{split}.jsonl")))


def load_sample_documents(split):
    """Returns the sample's sentences in documents of ten."""
    sentences = load_sample_sentences(split)
    return [Document(sentences[start : start + 10], str(start)) for start in range(0, len(sentences), 10)]


@cache
def get_tiny_transformer():
    """Returns the directory of a BERT with random weights, whose subwords are the sample's common words and letters."""
    from transformers import BertConfig, BertModel

    word_counts = Counter(token for sentence in load_sample_sentences("train") for token in sentence.tokens)
    letters = sorted(set("".join(word_counts)))
    continuations = [f"##{letter}" for letter in letters]
    common_words = [word for word, _ in word_counts.most_common(300)]
    subwords = [*_SPECIAL_TOKENS.values(), *letters, *continuations, *common_words]
    _create_tokenizer(subwords).save_pretrained(_TRANSFORMER_DIRECTORY.name)
    config = BertConfig(
        vocab_size=len(subwords),
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=130,
        initializer_range=0.15,
    )
    torch.manual_seed(0)
    BertModel(config).save_pretrained(_TRANSFORMER_DIRECTORY.name)
    return _TRANSFORMER_DIRECTORY.name


def _create_tokenizer(subwords):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    ids = {subword: index for index, subword in enumerate(dict.fromkeys(subwords))}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **_SPECIAL_TOKENS)


def with_settings(tagger, **overrides):
    """Returns a copy of `tagger` with other stored settings."""
    metadata = replace(tagger.metadata, settings=tagger.metadata.settings | overrides)
    return replace(tagger, metadata=metadata)


def create_random_vectors(words, width=6):
    table = np.random.default_rng(0).normal(size=(len(words), width)).astype(np.float32)
    return WordVectors.from_table(words, np.arange(len(words)), table, normalize_rows=False)


def create_tiny_specs(recipe=None, *, size=200, vectors=None, dev=None, **overrides):
    """Returns the spec of each part, for the first `size` training sentences of the sample."""
    settings = load_settings(recipe, TINY_SETTINGS | overrides)
    data = TrainingData(load_sample_sentences("train")[:size], dev or load_sample_sentences("dev")[:60])
    groups = plan_groups(data.train, settings)
    groups_by_part = [tuple(groups)] if settings.shared else [(group,) for group in groups]
    return [data.create_spec(settings, part_groups, vectors) for part_groups in groups_by_part]


def create_tiny_spec(recipe=None, **options):
    """Returns the spec of the part that has the group LOC+PER."""
    return create_tiny_specs(recipe, groups=[["PER", "LOC"], ["ORG"]], **options)[0]


@cache
def get_tiny_model(recipe=None):
    return NestedModel([train_tagger(spec) for spec in create_tiny_specs(recipe, size=600, epochs=3)])
