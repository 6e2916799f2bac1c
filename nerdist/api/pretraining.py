"""`pretrain`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nerdist.api.arguments import resolve_output
from nerdist.corpus import Corpus, resolve_optional_source, resolve_source
from nerdist.files import PathLike
from nerdist.runtime import configure_libraries, disable_gc

if TYPE_CHECKING:
    from nerdist.jobs.reporting import PretrainingResult, Reporter


def pretrain(
    *texts: Corpus,
    output: PathLike | None = None,
    dev: Corpus | None = None,
    select_like: Corpus | None = None,
    name: str | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    reporter: "Reporter | None" = None,
    set: Mapping[str, Any] | None = None,
    **settings: Any,
) -> "PretrainingResult":
    """Trains a forward and a backward character language model. Takes settings by keyword or in `set`.

    The default `output` is nerdist-models/`name`, and the default `name` is then "language-model".
    """
    configure_libraries()
    from nerdist.config import load_pretraining_config
    from nerdist.jobs.planning.request import PretrainingRequest

    output_path, name = resolve_output(output, name, "language-model")
    request = PretrainingRequest(
        texts=[resolve_source(text, "texts") for text in texts],
        settings=load_pretraining_config({**(set or {}), **settings}),
        output=output_path,
        name=name,
        dev=resolve_optional_source(dev, "dev"),
        select_like=resolve_optional_source(select_like, "select_like"),
        read_options={"format": format, "encoding": encoding},
    )
    with disable_gc():
        from nerdist.jobs.pretrain import run_pretraining
        from nerdist.jobs.reporting import Reporter

    return run_pretraining(request, reporter or Reporter())
