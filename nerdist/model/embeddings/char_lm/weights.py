"""The weights of a character language model, for one direction."""

from typing import NamedTuple

from torch import Tensor


class CharLmWeights(NamedTuple):
    """A multi-layer LSTM over characters. The keys of `weights` are stored:

    - `table`: [1 + characters, char_width], in which row 0 is the unknown character;
    - for each layer N, `entry.N`: [input_width, 4H], `bias.N`: [4H] and `recurrent.N`: [H, 4H], for H hidden units;
    - optionally an output projection, `exit`: [H, output_width] and `exit_bias`: [output_width].
    """

    characters: str  # those of the table's rows from 1 on
    bos: str  # the character that precedes a sentence
    weights: dict[str, Tensor]

    @property
    def layer_count(self) -> int:
        return sum(name.startswith("entry.") for name in self.weights)

    @property
    def hidden_width(self) -> int:
        return len(self.weights["recurrent.0"])

    @property
    def output_width(self) -> int:
        return len(self.weights["exit_bias"]) if "exit_bias" in self.weights else self.hidden_width
