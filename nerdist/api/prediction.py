"""`load` and `predict`."""

from typing import TYPE_CHECKING, Any, overload

from nerdist.api.arguments import TAG_OPTIONS, ModelLike, check_path, resolve_model
from nerdist.api.documents import Documents
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import Corpus, ReadOptions, resolve_source
from nerdist.errors import NerdistError
from nerdist.files import PathLike
from nerdist.runtime import configure_openmp, disable_gc

if TYPE_CHECKING:
    from nerdist.api.model import Model
    from nerdist.jobs.prediction import PredictionStats
    from nerdist.jobs.reporting import Reporter


def load(model: ModelLike, device: str = "auto") -> "Model":
    """Opens a model from a directory, a URL, an MLflow URI such as models:/NAME@champion, or a result of `train`.

    `device` is "auto", "cpu" or "cuda".
    """
    configure_openmp()
    from nerdist.api.model import Model
    from nerdist.jobs.loading import open_model

    return Model(open_model(resolve_model(model, "model"), device).parts)


@overload
def predict(model: ModelLike, input: Corpus, output: PathLike, **options: Any) -> "PredictionStats": ...
@overload
def predict(model: ModelLike, input: Corpus, output: None = None, **options: Any) -> Documents: ...
@expand_keywords(ReadOptions, exclude=TAG_OPTIONS)
def predict(
    model: ModelLike,
    input: Corpus,
    output: PathLike | None = None,
    *,
    workers: int | None = None,
    min_score: float = 0,
    show: int = 0,
    device: str = "auto",
    to: str | None = None,
    reporter: "Reporter | None" = None,
    **read_options: Any,
) -> "PredictionStats | Documents":
    """Tags a corpus.

    With `output`, it runs the job of the command and returns its counts, of which `rejected` counts the malformed
    records. The result's `examples` are the `show` sentences with the most entities. Without `output`, it returns the
    tagged documents, as the model's `annotate` does.
    """
    configure_openmp()
    source = resolve_source(input, "input")
    if output is None:
        if workers or show or to:
            raise NerdistError("`workers`, `show` and `to` apply only with `output`, the file to write.")
        return load(model, device).annotate(source, min_score=min_score, **read_options)
    with disable_gc():
        from nerdist.jobs.prediction import predict_file

    return predict_file(
        resolve_model(model, "model"),
        source,
        check_path(output, "output"),
        workers=workers,
        min_score=min_score,
        device=device,
        to=to,
        examples=show,
        reporter=reporter,
        **read_options,
    )
