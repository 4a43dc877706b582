"""Other forms of the operators for which ONNX Runtime copies a table from the host at each run.

In a CUDA graph such a copy is slow, and in older versions it reads memory that has been reused.
"""

import numpy as np

from cwatr.runtime.engines.gpu.rewriting.static import Node, StaticGraph, attribute


def concat_of_equal_parts(graph: StaticGraph, node: Node) -> None:
    if node.op_type != "Concat":
        return
    axis = attribute(node, "axis")
    lengths = [graph.shapes[name][axis] for name in node.input]
    if (longest := max(lengths)) > min(lengths):
        parts = [
            graph.add("Gather", name, np.arange(longest) % n, axis=axis) if n < longest else name
            for name, n in zip(node.input, lengths, strict=True)
        ]
        kept = np.concatenate([i * longest + np.arange(n) for i, n in enumerate(lengths)])
        joined = graph.add("Concat", *parts, axis=axis)
        graph.add("Gather", joined, kept, axis=axis, outputs=node.output)


def slices_for_uneven_split(graph: StaticGraph, node: Node) -> None:
    if node.op_type != "Split":
        return
    axis = attribute(node, "axis", 0)
    lengths = [graph.shapes[name][axis] for name in node.output]
    if max(lengths) > min(lengths):
        for name, length, end in zip(node.output, lengths, np.cumsum(lengths), strict=True):
            graph.add("Slice", node.input[0], [end - length], [end], [axis], outputs=[name])


def gather_for_gather_nd(graph: StaticGraph, node: Node) -> None:
    if node.op_type == "GatherND" and not attribute(node, "batch_dims"):
        rows = graph.constants.get(node.input[1])
        if rows is not None and rows.shape[-1] == 1:
            graph.add("Gather", node.input[0], rows[..., 0], axis=0, outputs=node.output)


def matmul_of_equal_batches(graph: StaticGraph, node: Node) -> None:
    if node.op_type != "MatMul" or len(graph.shapes[node.input[1]]) <= 2:
        return
    batch = graph.shapes[node.output[0]][:-2]
    if any(graph.shapes[name][:-2] != batch for name in node.input):
        both = (graph.add("Expand", x, [*batch, *graph.shapes[x][-2:]]) for x in node.input)
        graph.add("MatMul", *both, outputs=node.output)


RULES = (
    concat_of_equal_parts,
    slices_for_uneven_split,
    gather_for_gather_nd,
    matmul_of_equal_batches,
)
