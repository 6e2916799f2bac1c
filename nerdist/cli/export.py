"""The export command."""

import shlex
from typing import Annotated, Any

from typer import Argument, Option

from nerdist import api
from nerdist.api.signatures import expand_keywords
from nerdist.cli.options import declare_read_options


@expand_keywords(declare_read_options)
def export(
    model: Annotated[str, Argument(help="A model directory or URL, or an MLflow URI such as models:/NAME@champion.")],
    output_directory: Annotated[str, Argument(help="A local directory. The wheel's package is named after it.")],
    max_vectors: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Keep only the first N word vectors, and those of the words that were tuned."),
    ] = None,
    quantize: Annotated[bool, Option(help="Store the word vectors and the large matrices as int8.")] = True,
    dev: Annotated[
        str | None, Option(metavar="PATH", help="An annotated corpus on which to score the model and the export.")
    ] = None,
    **read_options: Any,
) -> None:
    """Write a model as ONNX graphs, and as a wheel that needs only NumPy and ONNX Runtime."""
    result = api.export(model, output_directory, max_vectors=max_vectors, quantize=quantize, dev=dev, **read_options)
    megabytes = result.wheel_path.stat().st_size / 1e6
    print(f"Wrote the ONNX files and a wheel of {megabytes:,.1f} MB to {output_directory}. They agree with the model.")
    if result.model_scores is not None and result.export_scores is not None:
        model_f1 = 100 * result.model_scores.f1
        export_f1 = 100 * result.export_scores.f1
        print(f"F1 on {dev}: {export_f1:.2f}, against the model's {model_f1:.2f}.")
    print(f"Install:  pip install {shlex.quote(f'{result.wheel_path}[text]')}  (without [text] for token lists only)")
    print(f"Use:      import {result.package_name}; {result.package_name}.load().predict(['Some text.'])")
