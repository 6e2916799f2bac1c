"""The list of documents that `read` and `annotate` return."""

from collections import Counter
from typing import Any

from nerdist.corpus import Document, get_sentences
from nerdist.corpus.formats.records import iter_records


class Documents(list[Document]):
    """A list of documents that prints as a summary, and whose first sentences a notebook draws."""

    def to_records(self) -> list[dict[str, Any]]:
        """Returns a record for each sentence, as in JSONL output."""
        return list(iter_records(self))

    def to_pandas(self) -> Any:
        """Returns a DataFrame with a row for each record."""
        import pandas

        return pandas.DataFrame(self.to_records())

    def __repr__(self) -> str:
        sentences = get_sentences(self)
        label_counts = Counter(span.label for sentence in sentences for span in sentence.entities)
        return (
            f"Documents(documents={len(self)}, sentences={len(sentences)}, entities={dict(label_counts.most_common())})"
        )

    def _repr_html_(self) -> str:
        from nerdist.report.notebook import render_notebook_output

        return render_notebook_output(self)
