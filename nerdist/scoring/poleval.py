"""The official score of the PolEval 2018 task on named entities."""

from dataclasses import dataclass

from nerdist.corpus import Sentence, Span, get_sentences, read
from nerdist.corpus.formats import poleval
from nerdist.corpus.formats.reading import ReadOptions, find_single_file
from nerdist.errors import NerdistError
from nerdist.files import PathLike
from nerdist.scoring.alignment import AlignedSentence

SCORE_WEIGHTS = (0.8, 0.2)  # of overlap F1 and exact F1


@dataclass(frozen=True, kw_only=True)
class PolevalReader:
    """Reads PolEval's gold file, and predictions as a submission or as records with an id."""

    encoding: str
    format: str | None
    language: str

    def read_aligned_sentences(
        self, gold_path: PathLike, predicted_path: PathLike, *, official: bool
    ) -> list[AlignedSentence] | None:
        """Returns the documents aligned by id, or None if `gold_path` is not a PolEval gold file.

        With `official`, documents without exactly one gold answer are skipped, as the official scorer does. Otherwise
        the latest answer counts.
        """
        gold_file = find_single_file(gold_path, self._read_options, "poleval")
        if gold_file is None:
            return None
        questions = poleval.read_questions(gold_file)
        predictions = self._read_predictions(predicted_path)
        missing_ids = [question.id for question in questions if question.id not in predictions]
        if missing_ids:
            raise NerdistError(
                f"{predicted_path}: has no answer for {len(missing_ids):,} of the gold documents, such as "
                f"'{missing_ids[0]}'."
            )
        aligned_sentences = []
        for index, question in enumerate(questions):
            if official and len(question.answers) != 1:
                continue
            passage = Sentence([], file=question.id, line=1, text=question.text)
            gold_spans = question.answers[-1] if question.answers else []
            aligned_sentences.append(AlignedSentence(passage, gold_spans, predictions[question.id], index))
        return aligned_sentences

    @property
    def _read_options(self) -> ReadOptions:
        return ReadOptions(format=self.format, encoding=self.encoding)

    def _read_predictions(self, path: PathLike) -> dict[str, list[Span]]:
        """Returns the predicted spans by document id, with character offsets."""
        input_file = find_single_file(path, self._read_options, "jsonl", "json")
        submission = None if input_file is None else poleval.read_submission(input_file)
        if submission is not None:
            return submission
        predictions = {}
        for passage in get_sentences(read(path, encoding=self.encoding, language=self.language)):
            if passage.text is None:
                raise NerdistError(f'{passage.file}:{passage.line}: PolEval scores records with "id" and "text".')
            predictions[str(passage.extra.get("id"))] = passage.get_output_spans()
        return predictions
