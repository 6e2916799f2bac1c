"""Runs Vowpal Wabbit through temporary files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from nerdist.errors import NerdistError, import_optional

# A model's header contains command-line options, which Vowpal Wabbit applies when it loads the model. This accepts
# only the options that training writes.
_HEADER_PATTERN = re.compile(
    rb".\0\0\0[\d.]+\0\x01\0\0\0\0m.{12}\0{12}(?P<length>.{4})"
    rb"(?P<options>(?: --(?:csoaa|learning_rate|random_seed|search\w*) [\w:,.-]+)+\0)",
    re.DOTALL,
)


class VowpalWabbitResult(NamedTuple):
    output: bytes
    loss_sum: float  # the number of tokens with a wrong action


def run_vowpal_wabbit(
    model: bytes | None, examples: Iterable[Sequence[str]], options: Sequence[str], *, output_option: str
) -> VowpalWabbitResult:
    """Runs one pass over `examples`, each the lines of a sentence, starting from `model` if there is one.

    `output_option` selects the file that is returned: "-f" for the trained model, or "-p" for the predictions.
    """
    vowpalwabbit = import_optional("vowpalwabbit", "search")
    with TemporaryDirectory() as directory:
        data_path = Path(directory, "data")
        output_path = Path(directory, "output")
        arguments = [*options, "-d", str(data_path), output_option, str(output_path)]
        if model is not None:
            _check_header(model)
            model_path = Path(directory, "model")
            model_path.write_bytes(model)
            arguments += ["-i", str(model_path)]
        with data_path.open("w", encoding="utf-8") as file:
            file.writelines("\n".join(lines) + "\n\n" for lines in examples)
        workspace = vowpalwabbit.Workspace(arg_list=arguments, quiet=True)
        loss_sum = workspace.get_sum_loss()
        workspace.finish()
        return VowpalWabbitResult(output_path.read_bytes(), loss_sum)


def _check_header(model: bytes) -> None:
    header = _HEADER_PATTERN.match(model)
    if not header or int.from_bytes(header["length"], "little") != len(header["options"]):
        raise NerdistError("The model's Vowpal Wabbit weights are damaged. Copy or train it again.")
