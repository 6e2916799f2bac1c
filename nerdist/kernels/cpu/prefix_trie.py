"""The prefix trie that orders the states of a batch for the CPU's BiLSTM.

Each LSTM state is a node whose parent is the previous state. Sequences that begin with the same inputs share nodes,
so words share the states of their prefixes going forward and of their suffixes going backward. Node 0 is the zero
state. The rest are numbered by partition, then by level. A partition is one direction of some of the sequences, and
is the work of one thread. The first half of the partitions go forward.
"""

from typing import NamedTuple

import numpy as np

from nerdist.kernels.cpu.jit import Array, kernel


class PrefixTrie(NamedTuple):
    """The nodes of a batch, in the order in which they are computed."""

    parents: Array  # [nodes]
    input_rows: Array  # [nodes] the input row that each node reads
    level_offsets: Array  # [levels + 1] the first node of each level
    thread_partitions: Array  # [partitions + 1] the first level of each partition


def build_trie(starts: Array, lengths: Array, token_rows: Array, thread_count: int) -> tuple[PrefixTrie, Array]:
    """Builds the trie of sequences whose token i reads the input row `token_rows[i]`.

    Also returns each token's node in each direction, [2, tokens]. Padding gets node 0.
    """
    token_count = len(token_rows)
    partitions_per_direction = max(1, thread_count // 2)
    ends = lengths.cumsum()
    token_offsets = np.arange(partitions_per_direction) * ends[-1] // partitions_per_direction
    sequence_offsets = np.append(np.searchsorted(ends, token_offsets), len(lengths))

    parents, input_rows, level_offsets = np.zeros((3, 2 * token_count + 2), np.int64)
    thread_partitions = np.zeros(2 * partitions_per_direction + 1, np.int64)
    buffers = PrefixTrie(parents, input_rows, level_offsets, thread_partitions)
    token_nodes = np.zeros((2, token_count), np.int64)
    hash_table = np.zeros(1 << (4 * token_count).bit_length(), np.int64)
    node_count = _insert_sequences(starts, lengths, token_rows, sequence_offsets, buffers, token_nodes, hash_table)

    level_count = thread_partitions[-1]
    trie = PrefixTrie(
        parents[:node_count], input_rows[:node_count], level_offsets[: level_count + 1], thread_partitions
    )
    return trie, token_nodes


@kernel()
def _insert_sequences(
    starts: Array,
    lengths: Array,
    token_rows: Array,
    sequence_offsets: Array,
    trie: PrefixTrie,
    token_nodes: Array,
    hash_table: Array,
) -> int:
    """Fills `trie` and `token_nodes`, and returns the node count.

    `hash_table` maps (parent, input row) to a node by linear probing. Nodes of earlier levels count as empty slots.
    """
    parents, input_rows, level_offsets, thread_partitions = trie
    active_sequences = np.empty(len(lengths), np.int64)
    partitions_per_direction = len(sequence_offsets) - 1
    node_count = 1
    level = 0
    for partition in range(2 * partitions_per_direction):
        direction = partition // partitions_per_direction
        first_sequence = sequence_offsets[partition % partitions_per_direction]
        active_count = sequence_offsets[partition % partitions_per_direction + 1] - first_sequence
        step = 0
        for i in range(active_count):
            active_sequences[i] = first_sequence + i
        while active_count:
            level_offsets[level] = node_count
            remaining_count = 0
            for i in range(active_count):
                sequence = active_sequences[i]
                if step == lengths[sequence]:
                    continue
                active_sequences[remaining_count] = sequence
                remaining_count += 1
                token = starts[sequence] + (lengths[sequence] - 1 - step if direction else step)
                parent = token_nodes[direction, token - 1 + 2 * direction] if step else 0
                input_row = token_rows[token]
                slot = ((parent * 0x9E3779B1 + input_row) * 0x2545F491 >> 15) & (len(hash_table) - 1)
                while hash_table[slot] >= level_offsets[level] and (
                    parents[hash_table[slot]] != parent or input_rows[hash_table[slot]] != input_row
                ):
                    slot = (slot + 1) & (len(hash_table) - 1)
                if hash_table[slot] < level_offsets[level]:
                    hash_table[slot] = node_count
                    parents[node_count] = parent
                    input_rows[node_count] = input_row
                    node_count += 1
                token_nodes[direction, token] = hash_table[slot]
            active_count = remaining_count
            step += 1
            level += remaining_count > 0
        thread_partitions[partition + 1] = level
    level_offsets[level] = node_count
    return node_count
