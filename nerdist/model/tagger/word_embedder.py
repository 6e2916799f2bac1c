"""The inputs that depend only on the word: its vectors and its characters."""

from torch import Tensor, nn

from nerdist.kernels import Kernels, Ragged
from nerdist.model.batches import WordBatch
from nerdist.model.tagger.layers import BiLstm, Combiner


class WordEmbedder(nn.Module):
    """Embeds a word as the sum of its row of the word table and its pretrained vector."""

    # A buffer, not a parameter, because a training step updates only the rows that its batch reads.
    word_table: Tensor

    def __init__(self, *, word_table: Tensor) -> None:
        super().__init__()
        self.register_buffer("word_table", word_table)
        self.out_width = word_table.shape[1]

    def forward(self, words: WordBatch, table_rows: Tensor, pretrained: Tensor | None, kernels: Kernels) -> Tensor:
        """Returns [words, out_width].

        `table_rows` is `word_table[words.rows]`, and `pretrained` is the table that `words.pretrained_indices` index.
        """
        vectors = table_rows.index_select(0, words.inverse_indices)
        if pretrained is None:
            return vectors
        return vectors + pretrained.index_select(0, words.pretrained_indices)


class CharWordEmbedder(WordEmbedder):
    """Combines a word's vector with the final states of a BiLSTM over its characters."""

    def __init__(
        self,
        *,
        word_table: Tensor,
        char_table: Tensor,
        char_lstm: BiLstm,
        direction_combiner: Combiner,
        word_combiner: Combiner,
    ) -> None:
        super().__init__(word_table=word_table)
        self.char_table = nn.Parameter(char_table)
        self.char_lstm = char_lstm
        self.direction_combiner = direction_combiner
        self.word_combiner = word_combiner
        self.out_width += char_lstm.out_width

    def forward(self, words: WordBatch, table_rows: Tensor, pretrained: Tensor | None, kernels: Kernels) -> Tensor:
        """Returns [words, out_width]."""
        vectors = super().forward(words, table_rows, pretrained, kernels)
        projected = self.char_lstm.project_inputs(self.char_table.index_select(0, words.alphabet), kernels)
        ragged = Ragged(words.starts, words.lengths)
        forward_states, backward_states = self.char_lstm(
            projected, ragged, kernels, input_indices=words.char_ids, output_indices=ragged.get_final_rows()
        )
        char_vectors = self.direction_combiner(forward_states, backward_states, kernels)
        return self.word_combiner(vectors, char_vectors, kernels)
