"""The functions that work on MLflow's runs and registered models: `merge`, `promote` and `ui`."""

from typing import TYPE_CHECKING, Any

from nerdist.api.arguments import check_path, resolve_model, resolve_output
from nerdist.api.signatures import expand_keywords
from nerdist.corpus import Corpus, ReadOptions, resolve_optional_source
from nerdist.files import PathLike
from nerdist.runtime import configure_libraries, disable_gc

if TYPE_CHECKING:
    from nerdist.jobs.reporting import Reporter, Result


@expand_keywords(ReadOptions)
def merge(
    *sources: "PathLike | Result",
    output: PathLike | None = None,
    name: str | None = None,
    dev: Corpus | None = None,
    device: str = "auto",
    reporter: "Reporter | None" = None,
    **read_options: Any,
) -> "Result":
    """Merges the taggers of MLflow runs, registered models or model directories into one registered model."""
    configure_libraries()
    locations = [check_path(resolve_model(source, "sources"), "sources") for source in sources]
    output_path, name = resolve_output(output, name, "merged")
    with disable_gc():
        from nerdist.jobs.merge import merge_models
        from nerdist.jobs.reporting import Reporter

        return merge_models(
            locations,
            reporter or Reporter(),
            output=output_path,
            name=name,
            dev=resolve_optional_source(dev, "dev"),
            device=device,
            read_options=read_options,
        )


def promote(name: str, version: int | str) -> str | None:
    """Makes a registered version the champion, with no comparison. Returns the previous champion's version, if any."""
    configure_libraries()
    with disable_gc():
        from nerdist.jobs.promotion import promote_version

    return promote_version(name, str(version))


def ui(port: int = 5000, browser: bool = True) -> None:
    """Serves MLflow's web interface on the store that training writes to, until it is interrupted."""
    import webbrowser

    from nerdist.tracking.ui import serve_ui

    def announce_url(url: str) -> None:
        print(f"MLflow is at {url}", flush=True)
        if browser:
            webbrowser.open(url)

    serve_ui(port, announce_url)
