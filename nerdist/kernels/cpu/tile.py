"""The microkernel of the matrix multiplication, as LLVM vector code sized to this CPU's registers.

Operands are int16, two to a 32-bit word, so that one instruction does two multiply-adds in each lane. Where the CPU
has an instruction for it, they may be int8, four to a word.
"""

from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_CPU_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

# A tile has as many accumulators as fit in the vector registers.
if "+avx512bw" in _CPU_FEATURES:
    _LANE_COUNT = 16
    TILE_COLUMNS = 4 * _LANE_COUNT
    TILE_ROWS = 6
elif "+avx2" in _CPU_FEATURES:
    _LANE_COUNT = 8
    TILE_COLUMNS = 2 * _LANE_COUNT
    TILE_ROWS = 5
else:
    _LANE_COUNT = 4
    TILE_COLUMNS = 2 * _LANE_COUNT
    TILE_ROWS = 4
_HAS_VNNI = _LANE_COUNT == 16 and "+avx512vnni" in _CPU_FEATURES
HAS_INT8_MATMUL = _HAS_VNNI or _LANE_COUNT == 8
# AVX2 accumulates int8 products in int16 lanes, and widens the sums to int32 after a group of this many words.
INT16_ACCUMULATION_STEPS = 8 if _LANE_COUNT == 8 else 0

_INT32 = ir.IntType(32)
_INT32_VECTOR = ir.VectorType(_INT32, _LANE_COUNT)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), 2 * _LANE_COUNT)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), _LANE_COUNT)
_REGISTER_COLUMNS = range(0, TILE_COLUMNS, _LANE_COUNT)  # the first column of each register in a tile's row

type _Accumulators = dict[tuple[int, int], Any]  # a pointer to a vector, by row and first column

binding.initialize_native_asmparser()


def _emit_call(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    signature = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _emit_multiply_add(builder: Any, total: Any, left: Any, right: Any, use_int8: bool) -> Any:
    """Emits `total` plus the dot product of `left` and `right` within each lane. Under int8, `left` is unsigned."""
    if _HAS_VNNI:
        # As assembly, because LLVM splits this instruction in two, which halves its throughput.
        signature = ir.FunctionType(_INT32_VECTOR, [_INT32_VECTOR] * 3)
        instruction = "vpdpbusd" if use_int8 else "vpdpwssd"
        return builder.asm(signature, f"{instruction} $3, $2, $0", "=v,0,v,v", [total, left, right], side_effect=False)
    if use_int8:
        # As assembly, because LLVM would defer the additions and run out of registers.
        signature = ir.FunctionType(ir.LiteralStructType([_INT32_VECTOR] * 2), [_INT32_VECTOR] * 3)
        assembly = "vpmaddubsw $4, $3, $1; vpaddw $1, $0, $0"
        total_and_temporary = builder.asm(signature, assembly, "=x,=&x,0,x,x", [total, left, right], side_effect=False)
        return builder.extract_value(total_and_temporary, 0)
    wide_type = ir.VectorType(_INT32, 2 * _LANE_COUNT)
    wide_left = builder.sext(builder.bitcast(left, _INT16_VECTOR), wide_type)
    wide_right = builder.sext(builder.bitcast(right, _INT16_VECTOR), wide_type)
    products = builder.mul(wide_left, wide_right)
    even = builder.shuffle_vector(products, products, _INT32_VECTOR(list(range(0, 2 * _LANE_COUNT, 2))))
    odd = builder.shuffle_vector(products, products, _INT32_VECTOR(list(range(1, 2 * _LANE_COUNT, 2))))
    return builder.add(total, builder.add(even, odd))


class _TileEmitter:
    """Emits the code of one tile, for a fixed row count and integer type."""

    def __init__(self, builder: Any, row_count: int, use_int8: bool, depth: Any, pointers: list[Any]) -> None:
        self.builder = builder
        self.row_count = row_count
        self.use_int8 = use_int8
        self.depth = depth
        self.left, self.left_scales, self.panel, self.panel_scales, self.bias, self.out = pointers

    def emit(self, out_stride: Any) -> None:
        if self.use_int8 and INT16_ACCUMULATION_STEPS:
            totals = self._accumulate_in_groups()
        else:
            totals = self._accumulate(self.depth.type(0), self.depth, self.depth if self.use_int8 else None)
        self._store_dequantized(totals, out_stride)

    def _get_element_pointer(self, pointer: Any, row: Any, stride: Any, column: Any) -> Any:
        row, stride, column = (self.depth.type(n) if isinstance(n, int) else n for n in (row, stride, column))
        return self.builder.gep(pointer, [self.builder.add(self.builder.mul(row, stride), column)])

    def _load_vector(self, pointer: Any, vector_type: Any) -> Any:
        return self.builder.load(self.builder.bitcast(pointer, vector_type.as_pointer()), align=4)

    def _load_broadcast(self, pointer: Any, vector_type: Any) -> Any:
        vector = self.builder.insert_element(vector_type(ir.Undefined), self.builder.load(pointer), _INT32(0))
        return self.builder.shuffle_vector(vector, vector, _INT32_VECTOR(None))

    def _load_panel_vector(self, row: Any, column: int) -> Any:
        return self._load_vector(self._get_element_pointer(self.panel, row, TILE_COLUMNS, column), _INT32_VECTOR)

    def _create_accumulators(self, initial_row: Any = None) -> _Accumulators:
        """Creates the tile's accumulators, which start at zero or from the panel's row `initial_row`."""
        positions = product(range(self.row_count), _REGISTER_COLUMNS)
        accumulators = {position: cgutils.alloca_once(self.builder, _INT32_VECTOR) for position in positions}
        for (_, column), accumulator in accumulators.items():
            initial = _INT32_VECTOR(None) if initial_row is None else self._load_panel_vector(initial_row, column)
            self.builder.store(initial, accumulator)
        return accumulators

    def _accumulate(self, start_word: Any, word_count: Any, initial_row: Any) -> _Accumulators:
        """Sums the products of `word_count` words of the inner dimension, from `start_word` on."""
        builder = self.builder
        accumulators = self._create_accumulators(initial_row)
        with cgutils.for_range(builder, word_count) as loop:
            k = builder.add(start_word, loop.index)
            right_vectors = [self._load_panel_vector(k, column) for column in _REGISTER_COLUMNS]
            for row in range(self.row_count):
                left = self._load_broadcast(self._get_element_pointer(self.left, row, self.depth, k), _INT32_VECTOR)
                for column, right in zip(_REGISTER_COLUMNS, right_vectors):
                    accumulator = accumulators[row, column]
                    total = _emit_multiply_add(builder, builder.load(accumulator), left, right, self.use_int8)
                    builder.store(total, accumulator)
        return accumulators

    def _accumulate_in_groups(self) -> _Accumulators:
        """Sums int8 products in int16 lanes, and adds each group's sums to int32 totals before they overflow."""
        builder = self.builder
        totals = self._create_accumulators()
        group_size = self.depth.type(INT16_ACCUMULATION_STEPS)
        int16_ones = _INT32_VECTOR([0x10001] * _LANE_COUNT)

        def add_group(group_index: Any, word_count: Any) -> None:
            start_word = builder.mul(group_index, group_size)
            group_sums = self._accumulate(start_word, word_count, builder.add(self.depth, group_index))
            for position, group_sum in group_sums.items():
                total = builder.load(totals[position])
                total = _emit_multiply_add(builder, total, builder.load(group_sum), int16_ones, use_int8=False)
                builder.store(total, totals[position])

        full_group_count = builder.udiv(self.depth, group_size)
        remainder = builder.urem(self.depth, group_size)
        with cgutils.for_range(builder, full_group_count) as loop:
            add_group(loop.index, group_size)
        with builder.if_then(builder.icmp_unsigned("!=", remainder, self.depth.type(0))):
            add_group(full_group_count, remainder)
        return totals

    def _store_dequantized(self, totals: _Accumulators, out_stride: Any) -> None:
        builder = self.builder
        for (row, column), total in totals.items():
            value = builder.sitofp(builder.load(total), _FLOAT_VECTOR)
            left_scale = self._load_broadcast(self._get_element_pointer(self.left_scales, 0, 0, row), _FLOAT_VECTOR)
            value = builder.fmul(value, left_scale)
            panel_scales = self._load_vector(self._get_element_pointer(self.panel_scales, 0, 0, column), _FLOAT_VECTOR)
            bias = self._load_vector(self._get_element_pointer(self.bias, 0, 0, column), _FLOAT_VECTOR)
            # As a call, or LLVM would order the factors differently in tiles of different heights.
            value = _emit_call(builder, f"llvm.fmuladd.v{_LANE_COUNT}f32", _FLOAT_VECTOR, value, panel_scales, bias)
            target = self._get_element_pointer(self.out, row, out_stride, column)
            builder.store(value, builder.bitcast(target, _FLOAT_VECTOR.as_pointer()), align=4)


def _get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


@intrinsic
def multiply_tile(
    typing_context: Any, row_count: Any, use_int8: Any, depth: Any, out_stride: Any, arrays: Any, offsets: Any
) -> Any:
    """Computes `out[:row_count, :TILE_COLUMNS] = (left @ panel) * left_scales * panel_scales + bias`.

    `arrays` is (left, left_scales, panel, panel_scales, bias, out), and `offsets` has a flat offset into each.
    An int8 panel ends with the initial values of the accumulators: one row, or one for each accumulation group.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_count_value, use_int8_value, depth_value, out_stride_value, array_tuple, offset_tuple = arguments
        array_values = cgutils.unpack_tuple(builder, array_tuple)
        offset_values = cgutils.unpack_tuple(builder, offset_tuple)
        pointers = [
            _get_data_pointer(context, builder, array_type, array, offset)
            for array_type, array, offset in zip(arrays, array_values, offset_values)
        ]
        for height, is_int8 in product(range(1, TILE_ROWS + 1), {False, HAS_INT8_MATMUL}):
            type_matches = builder.icmp_unsigned("==", use_int8_value, use_int8_value.type(is_int8))
            height_matches = builder.icmp_signed("==", row_count_value, row_count_value.type(height))
            with builder.if_then(builder.and_(type_matches, height_matches)):
                _TileEmitter(builder, height, is_int8, depth_value, pointers).emit(out_stride_value)

    signature = types.void(types.intp, types.boolean, types.intp, types.intp, arrays, types.UniTuple(types.intp, 6))
    return signature, generate_code


@intrinsic
def copy_tile_row(typing_context: Any, source: Any, source_offset: Any, target: Any, target_offset: Any) -> Any:
    """Copies TILE_COLUMNS words between flat offsets. Numba does not vectorize a loop this short."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source_pointer = _get_data_pointer(context, builder, source, *arguments[:2])
        target_pointer = _get_data_pointer(context, builder, target, *arguments[2:])
        cgutils.raw_memcpy(builder, target_pointer, source_pointer, cgutils.intp_t(TILE_COLUMNS), 4)

    return types.void(source, types.intp, target, types.intp), generate_code
