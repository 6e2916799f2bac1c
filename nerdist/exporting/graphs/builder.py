"""A builder of ONNX graphs, and a symbolic tensor on which the network's modules can run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

_OPSET_VERSION = 18
_IR_VERSION = 8

type Shape = Sequence[int | str]  # a string names a dimension whose size varies


class GraphOutput(NamedTuple):
    value: Value
    shape: Shape


class GraphBuilder:
    """Records ONNX nodes. An operand is a `Value`, or a constant: an array, a tensor, a number or a list."""

    def __init__(self) -> None:
        self._names = (f"value_{index}" for index in count())
        self._inputs: list[onnx.ValueInfoProto] = []
        # Of the innermost graph, which is the body of a Scan node while `add_scan` calls its step function.
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        """Declares an input of the graph. It is omitted if no output depends on it."""
        value = Value(self, name, dtype)
        self._inputs.append(value.describe(shape))
        return value

    def add_constant(self, constant: Any, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(constant.detach() if isinstance(constant, torch.Tensor) else constant, dtype)
        value = Value(self, next(self._names), array.dtype)
        self._constants.append(numpy_helper.from_array(array, value.name))
        return value

    def add_node(self, operator: str, *operands: Any, dtype: DTypeLike | None = None, **attributes: Any) -> Value:
        """Adds a node with one output, whose `dtype` is by default that of the first operand."""
        inputs = self._to_values(operands)
        (output,) = self.add_multi_output_node(
            operator, inputs, [inputs[0].dtype if dtype is None else dtype], **attributes
        )
        return output

    def add_multi_output_node(
        self, operator: str, operands: Sequence[Any], dtypes: Sequence[DTypeLike], **attributes: Any
    ) -> list[Value]:
        """Adds a node with an output for each of `dtypes`."""
        input_names = [value.name for value in self._to_values(operands)]
        outputs = [Value(self, next(self._names), dtype) for dtype in dtypes]
        self._nodes.append(helper.make_node(operator, input_names, [value.name for value in outputs], **attributes))
        return outputs

    def add_scan(
        self, step: Callable[..., tuple[Sequence[Value], Value]], initial_states: Sequence[Value], inputs: Value
    ) -> Value:
        """Runs `step(step_input, *states) -> (states, output)` along axis 0 of `inputs`, and stacks its outputs."""
        outer_nodes = self._nodes
        outer_constants = self._constants
        self._nodes = []
        self._constants = []
        arguments = [Value(self, next(self._names), value.dtype) for value in (*initial_states, inputs)]
        states, output = step(arguments[-1], *arguments[:-1])
        if any(output is state for state in states):  # a graph's outputs must have distinct names
            output = self.add_node("Identity", output)
        results = [*states, output]
        body = helper.make_graph(
            self._nodes,
            "step",
            [argument.describe() for argument in arguments],
            [result.describe() for result in results],
            self._constants,
        )
        self._nodes = outer_nodes
        self._constants = outer_constants
        dtypes = [result.dtype for result in results]
        return self.add_multi_output_node("Scan", [*initial_states, inputs], dtypes, body=body, num_scan_inputs=1)[-1]

    def build_model(self, name: str, outputs: Mapping[str, GraphOutput]) -> onnx.ModelProto:
        """Returns the recorded graph, with these `outputs` by name."""
        nodes = list(self._nodes)
        descriptions = []
        for output_name, (value, shape) in outputs.items():
            nodes.append(helper.make_node("Identity", [value.name], [output_name]))
            descriptions.append(Value(self, output_name, value.dtype).describe(shape))
        used_names = set(outputs)
        used_nodes = []
        for node in reversed(nodes):
            if not used_names.isdisjoint(node.output):
                used_nodes.append(node)
                used_names.update(_iter_input_names(node))
        used_inputs = [description for description in self._inputs if description.name in used_names]
        used_constants = [constant for constant in self._constants if constant.name in used_names]
        return helper.make_model(
            helper.make_graph(used_nodes[::-1], name, used_inputs, descriptions, used_constants),
            opset_imports=[helper.make_opsetid("", _OPSET_VERSION)],
            ir_version=_IR_VERSION,
            producer_name="nerdist",
        )

    def _to_values(self, operands: Sequence[Any]) -> list[Value]:
        return [operand if isinstance(operand, Value) else self.add_constant(operand) for operand in operands]


class Value:
    """A tensor of an ONNX graph. It has the part of torch's tensor interface that the network's modules use."""

    def __init__(self, builder: GraphBuilder, name: str, dtype: DTypeLike) -> None:
        self.builder = builder
        self.name = name
        self.dtype = np.dtype(dtype)

    def describe(self, shape: Shape | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        """Records a torch function, or a method of a constant tensor, that has a `Value` among its arguments."""
        implementation = _TORCH_FUNCTIONS.get(function.__name__)
        return NotImplemented if implementation is None else implementation(*args, **(kwargs or {}))

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        """Adds a node whose first operand is this value."""
        return self.builder.add_node(operator, self, *operands, **attributes)

    def apply_elementwise(self, operator: str, other: Any, dtype: DTypeLike | None = None) -> Value:
        """Adds a binary node, after converting `other` to this value's dtype."""
        return self.apply(operator, self._convert_operand(other), dtype=dtype)

    def _convert_operand(self, other: Any) -> Value:
        return other.to(self.dtype) if isinstance(other, Value) else self.builder.add_constant(other, self.dtype)

    def __add__(self, other: Any) -> Value:
        return self.apply_elementwise("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.apply_elementwise("Sub", other)

    def __rsub__(self, other: Any) -> Value:
        return self._convert_operand(other) - self

    def __mul__(self, other: Any) -> Value:
        return self.apply_elementwise("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply_elementwise("Div", other)

    def __gt__(self, other: Any) -> Value:
        return self.apply_elementwise("Greater", other, bool)

    def to(self, dtype: DTypeLike) -> Value:
        if self.dtype == dtype:
            return self
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dtype=dtype)

    def tanh(self) -> Value:
        return self.apply("Tanh")

    def sigmoid(self) -> Value:
        return self.apply("Sigmoid")

    def unsqueeze(self, dim: int) -> Value:
        return self.apply("Unsqueeze", [dim])

    def size(self, dim: int) -> Value:
        """Returns the size of one dimension as a scalar."""
        return self.apply("Shape", dtype=np.int64).index_select(0, dim)

    def index_select(self, dim: int, index: Any) -> Value:
        """Like torch's method, but `index` may have any rank."""
        return self.apply("Gather", index, axis=dim)

    def chunk(self, chunks: int, dim: int) -> list[Value]:
        return self.builder.add_multi_output_node("Split", [self], [self.dtype] * chunks, axis=dim, num_outputs=chunks)

    def split(self, sizes: Sequence[int], dim: int) -> tuple[Value, ...]:
        return tuple(self.builder.add_multi_output_node("Split", [self, sizes], [self.dtype] * len(sizes), axis=dim))


def concatenate(values: Sequence[Value], dim: int = 0) -> Value:
    return values[0].apply("Concat", *values[1:], axis=dim)


def select_indices(table: Any, dim: int, index: Value) -> Value:
    """`Value.index_select` for a constant `table`."""
    return index.builder.add_constant(table).index_select(dim, index)


def create_range(stop: Value) -> Value:
    """Returns 0 to `stop`, exclusive."""
    return stop.builder.add_node("Range", 0, stop, 1)


def _iter_input_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yields the names that `node` reads, in its body too."""
    yield from node.input
    for attribute in node.attribute:
        for body_node in attribute.g.node:
            yield from _iter_input_names(body_node)


def _stack(values: Sequence[Value], dim: int = 0) -> Value:
    return concatenate([value.unsqueeze(dim) for value in values], dim)


_TORCH_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "cat": concatenate,
    "stack": _stack,
    "index_select": select_indices,
}
