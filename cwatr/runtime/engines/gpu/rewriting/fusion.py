"""ONNX Runtime's fused kernels for a transformer. At batch 1, each kernel costs alike."""

import math

from cwatr.runtime.engines.gpu.rewriting.static import Node, StaticGraph, attribute

DOMAIN = "com.microsoft"
_HEADS_FIRST, _KEYS_LAST = [0, 2, 1, 3], [0, 2, 3, 1]


def attention(graph: StaticGraph, node: Node) -> None:
    """What `models.layers.attend` traces to, from split heads to merged heads."""
    if not (tail := graph.sources(node.output[0], "Reshape", "Transpose", "MatMul", "Softmax")):
        return
    values, scores, mask = tail[2].input[1], tail[3].input[0], ""
    if masked := graph.sources(scores, "Add"):
        scores, mask = masked[0].input
    if not (head := graph.sources(scores, "MatMul", "Mul", "Transpose", "Reshape")):
        return
    keys, query = graph.sources(head[0].input[1], "Transpose"), head[3].input[0]
    if not keys or attribute(head[2], "perm") != _HEADS_FIRST:
        return
    batch, heads, queries, slots = graph.shapes[scores]
    scale = float(graph.constants[head[1].input[1]])
    options = {"num_heads": heads, "scale": scale, "domain": DOMAIN, "outputs": node.output}
    if mask and graph.shapes[mask] != (batch, 1, queries, slots):
        mask = graph.add("Expand", mask, [batch, 1, queries, slots])
    if attribute(keys[0], "perm") != _KEYS_LAST:  # from a cache, which has the heads apart
        memory = keys[0].input[0], values
    elif split := graph.sources(values, "Transpose", "Reshape"):
        memory = graph.sources(keys[0].input[0], "Reshape")[0].input[0], split[1].input[0]
    else:
        return
    joined = graph.sources(query, "Split", "Add", "MatMul")
    if joined and [*joined[0].output] == [query, *memory] and not mask:
        graph.add("Attention", *joined[2].input, joined[1].input[1], **options)
    else:
        graph.add("MultiHeadAttention", query, *memory, *["", "", mask] * bool(mask), **options)


def residual_norm(graph: StaticGraph, node: Node) -> None:
    """A layer's bias, the residual sum and the next normalisation."""
    if node.op_type != "LayerNormalization" or not (total := graph.sources(node.input[0], "Add")):
        return
    shape, (residual, update) = graph.shapes[node.output[0]], total[0].input
    if len(shape) != 3 or {graph.shapes[residual], graph.shapes[update]} != {shape}:
        return
    readers = [x for x in graph.nodes if x.op_type == node.op_type and x.input[0] == node.input[0]]
    if update in graph.constants or node is not readers[0] or len(node.input) < 3:
        return
    update, *bias = _without_bias(graph, update)
    graph.add(
        "SkipLayerNormalization",
        *(update, residual, *node.input[1:], *bias),
        outputs=[node.output[0], "", "", node.input[0]],
        epsilon=attribute(node, "epsilon", 1e-5),
        domain=DOMAIN,
    )


def gelu(graph: StaticGraph, node: Node) -> None:
    """x * (0.5 * (erf(x / √2) + 1)), with the bias that comes before it."""
    if node.op_type != "Mul" or not (
        chain := graph.sources(node.input[1], "Mul", "Add", "Erf", "Div")
    ):
        return
    numbers = [graph.constants[x] for each in chain for x in each.input if x in graph.constants]
    is_gelu = [round(float(x), 5) for x in numbers] == [0.5, 1, round(math.sqrt(2), 5)]
    if is_gelu and chain[3].input[0] == node.input[0]:
        inputs = _without_bias(graph, node.input[0])
        graph.add("BiasGelu" if inputs[1:] else "Gelu", *inputs, outputs=node.output, domain=DOMAIN)


def _without_bias(graph: StaticGraph, name: str) -> list[str]:
    """The two terms of a tensor that is a sum with a vector. Else the tensor alone."""
    if (found := graph.sources(name, "Add")) and (bias := found[0].input[1]) in graph.constants:
        return [*found[0].input] if graph.shapes[bias] == graph.shapes[name][-1:] else [name]
    return [name]


RULES = (attention, residual_norm, gelu)
