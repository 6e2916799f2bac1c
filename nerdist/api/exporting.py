"""`export`."""

from typing import TYPE_CHECKING, Any

from nerdist.api.arguments import ModelLike, check_path
from nerdist.api.corpora import read_with_warnings
from nerdist.api.prediction import load
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import Corpus, ReadOptions, resolve_source
from nerdist.files import PathLike, to_path

if TYPE_CHECKING:
    from nerdist.exporting.exporter import ExportResult


@expand_keywords(ReadOptions)
def export(
    model: ModelLike,
    output_directory: PathLike,
    *,
    max_vectors: int | None = None,
    quantize: bool = True,
    dev: Corpus | None = None,
    **read_options: Any,
) -> "ExportResult":
    """Writes a model as ONNX graphs, and as a wheel that needs only NumPy and ONNX Runtime.

    Args:
        model: Whatever `load` takes.
        output_directory: A local directory, which is new, empty or an earlier export. It names the wheel's package.
        max_vectors: Keeps only this many word vectors, the first of their file, and those of the words that were tuned.
        quantize: Stores the word vectors and the large matrices as int8.
        dev: An annotated corpus on which to score the model and the export. The read options apply to it.
    """
    directory = to_path(check_path(output_directory, "output_directory"))
    loaded_model = load(model)
    from nerdist.exporting.exporter import export_model  # after `load`, which configures OpenMP before torch's import

    documents = None
    if dev is not None:
        documents = read_with_warnings(resolve_source(dev, "dev"), loaded_model.tokenizer, read_options)
    return export_model(loaded_model, directory, max_vectors=max_vectors, quantize=quantize, dev=documents)
