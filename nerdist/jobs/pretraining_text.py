"""Converting the input files of `pretrain` to the corpus that its workers read."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nerdist.corpus import Source
from nerdist.corpus.plain_text import (
    SAMPLE_CHARACTER_COUNT,
    iter_line_blocks,
    read_lines,
    reservoir_sample,
    select_in_domain,
)
from nerdist.errors import NerdistError
from nerdist.files import translate_io_errors
from nerdist.hashing import compute_digest
from nerdist.jobs.planning.request import PretrainingRequest
from nerdist.training.data.mapped_array import MappedArray
from nerdist.training.learners.char_lm import PretrainingCorpus

_DEV_CHARACTER_COUNT = 250_000
_DEV_LINE_INTERVAL = 50
_MAX_ALPHABET_SIZE = 4000


@contextmanager
def prepare_pretraining_corpus(request: PretrainingRequest, directory: Path) -> Iterator[PretrainingCorpus]:
    """Writes the training text to `directory`, which is deleted on exit. No step holds more than a sample in memory."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    try:
        yield _build_corpus(request, directory)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _build_corpus(request: PretrainingRequest, directory: Path) -> PretrainingCorpus:
    dev_lines = _sample_lines(request.dev, _DEV_CHARACTER_COUNT, request) if request.dev else []
    lines = read_lines(request.texts, **request.read_options)
    if request.select_like:
        domain_sample = _sample_lines(request.select_like, SAMPLE_CHARACTER_COUNT // 2, request)
        full_text, _ = _write_text(lines, directory)
        general_sample = reservoir_sample(_iter_lines(full_text.path), SAMPLE_CHARACTER_COUNT, request.settings.seed)
        if general_sample:
            fraction = request.settings.select_share
            lines = select_in_domain(_iter_lines(full_text.path), general_sample, domain_sample, fraction)
    train_lines = lines if request.dev else _hold_out_lines(lines, dev_lines)
    train, character_counts = _write_text(train_lines, directory)
    if not (len(train) and dev_lines):
        raise NerdistError("There is too little text. Pretraining needs at least two lines, or one and a --dev.")

    alphabet = {"\n", " "}
    alphabet.update(character for character, count in character_counts.most_common(_MAX_ALPHABET_SIZE) if count > 1)
    return PretrainingCorpus(
        train=train,
        train_character_count=character_counts.total(),
        dev="".join(dev_lines),
        alphabet="".join(sorted(alphabet)),
    )


def _sample_lines(path: Source, character_count: int, request: PretrainingRequest) -> list[str]:
    lines = reservoir_sample(read_lines([path], **request.read_options), character_count, request.settings.seed)
    if not lines:
        raise NerdistError(f"{path} holds no text.")
    return lines


def _hold_out_lines(lines: Iterable[str], dev_lines: list[str]) -> Iterator[str]:
    """Yields the training lines. One line in fifty is appended to `dev_lines` instead, until that is large enough."""
    dev_character_count = 0
    for line_index, line in enumerate(lines):
        if line_index % _DEV_LINE_INTERVAL == 1 and dev_character_count < _DEV_CHARACTER_COUNT:
            dev_lines.append(line[:_DEV_CHARACTER_COUNT])
            dev_character_count += len(line)
        else:
            yield line


def _write_text(lines: Iterable[str], directory: Path) -> tuple[MappedArray, Counter[str]]:
    """Writes `lines` as UTF-8 to a file named by its digest. Returns its bytes and the count of each character."""
    character_counts = Counter[str]()

    def write_blocks(file: BinaryIO) -> Iterator[bytes]:
        for block in map("".join, iter_line_blocks(lines)):
            character_counts.update(block)
            content = block.encode(errors="replace")
            file.write(content)
            yield content

    staging_path = directory / "new"
    with translate_io_errors(staging_path, "write"), staging_path.open("wb") as file:
        digest = compute_digest(write_blocks(file), length=32)
    path = staging_path.replace(directory / digest)
    return MappedArray(path, "uint8", (path.stat().st_size,)), character_counts


def _iter_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from file
