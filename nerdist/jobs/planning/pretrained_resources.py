"""Loading the vectors, language models, transformers and word lists that settings name."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from unicodedata import normalize

import numpy as np

from nerdist.config import Settings
from nerdist.config.settings import TRANSFORMER_KEYS
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.tokenization import Tokenizer
from nerdist.errors import import_optional
from nerdist.files import is_url, to_path
from nerdist.model import WordVectors, read_vectors
from nerdist.model.embeddings.char_lm.embedder import CHAR_LM_FILE, read_char_lm
from nerdist.model.embeddings.embedder import Embedder
from nerdist.model.embeddings.transformer.embedder import read_transformer
from nerdist.model.features.indexed_corpus import Array
from nerdist.model.vowpal_wabbit.features import hash_word_list
from nerdist.remote_files import create_download_directory, download_file, open_local_copy
from nerdist.training import PretrainedResources


class PretrainedResourceLoader:
    """Loads the resources of any number of settings, each distinct resource once."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, str], Any] = {}

    def __call__(self, settings: Settings) -> PretrainedResources:
        if settings.learner == "search":
            import_optional("vowpalwabbit", "search")
        language_model = self._load_cached(_read_language_model, settings, "language_model")
        transformer = self._load_cached(read_transformer, settings, "transformer", TRANSFORMER_KEYS)
        word_lists = self._load_cached(_read_word_lists, settings, "word_lists")
        vectors = self._load_cached(_read_word_vectors, settings, "vectors", ["normalise_vectors"])
        embedders = tuple(embedder for embedder in (language_model, transformer) if embedder is not None)
        return PretrainedResources(vectors, embedders, word_lists or ())

    def _load_cached[ResourceT](
        self, read: Callable[[Settings], ResourceT], settings: Settings, key: str, option_keys: Sequence[str] = ()
    ) -> ResourceT | None:
        """Returns the resource that the setting `key` names, if any. It also depends on the settings `option_keys`."""
        if not getattr(settings, key):
            return None
        cache_key = key, repr([getattr(settings, name) for name in (key, *option_keys)])
        if cache_key not in self._cache:
            self._cache[cache_key] = read(settings)
        return self._cache[cache_key]


def _read_word_vectors(settings: Settings) -> WordVectors:
    return read_vectors(settings.vectors or [], normalize_rows=settings.normalise_vectors)


def _read_language_model(settings: Settings) -> Embedder:
    """Reads the output of `pretrain`, or two Flair files. Each may be a URL."""
    sources = settings.language_model
    if len(sources) == 1 and is_url(sources[0]):
        with create_download_directory(sources[0]) as directory:
            download_file(to_path(sources[0]) / CHAR_LM_FILE, directory / CHAR_LM_FILE)
            return read_char_lm([str(directory)])
    with ExitStack() as stack:
        local_paths = [str(stack.enter_context(open_local_copy(source))) for source in sources]
        return read_char_lm(local_paths)


def _read_word_lists(settings: Settings) -> tuple[Array, ...]:
    return tuple(_read_word_list(path, settings.language) for path in settings.word_lists)


def _read_word_list(path: str, language: str) -> Array:
    """Returns the sorted hashes of the file's words, split at white space and also by the tokenizer."""
    tokenizer = Tokenizer(language)
    words = set(InputFile(to_path(path), "utf-8", None, tokenizer, labelled=False).text.split())
    for word in list(words):
        if not word.isalnum():
            words.update(token for token in tokenizer(word).tokens if token.isalnum())
    return np.unique(hash_word_list([normalize("NFC", word) for word in words]))
