"""How the time to plan a graph grows with its size: from an ATen graph to a runtime, without compiling.

Needs no GPU. Each graph repeats one traced link, which takes the last link's result and two inputs.
"""

import argparse
import re
import statistics
import time

import torch
import torch.nn.functional as F
from torch.fx import Graph, GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from nvfuser_backend._options import resolve_options
from nvfuser_backend._tracing.decompositions import decompositions
from nvfuser_backend._translation.translator import translate


def chain(last, x, weight):
    return (last * 0.5 + 1).sin()


def views(last, x, weight):
    return last.t().unsqueeze(0)[0].t()


def shifts(last, x, weight):
    return torch.cat([last[:, 1:], last[:, :1]], 1) - F.pad(last, (0, 0, 1, -1))


def norms(last, x, weight):
    return last.softmax(-1) - last.mean(0)


def layers(last, x, weight):
    return last + F.gelu(F.layer_norm(last, [16], weight[0], weight[1]) @ weight) @ weight.t()


def fan_out(last, x, weight):
    return (x * 2).exp() + weight


def fan_in(last, x, weight):
    return last + (x @ weight).sum()


def repeated(link, nodes, inputs):
    """It returns every result that no later link reads."""
    traced = make_fx(link, decompositions(fallback_random=False), tracing_mode="fake")(
        inputs[0].clone(), *inputs
    ).graph
    last, *shared = traced.find_nodes(op="placeholder")
    graph = Graph()
    operands = {node: graph.node_copy(node) for node in shared}
    results = [operands[shared[0]]]
    while len(graph.nodes) < nodes:
        results.append(graph.graph_copy(traced, operands | {last: results[-1]}))
    graph.output([result for result in results if not result.users])
    return GraphModule({}, graph)


def seconds(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def planning_seconds(graph, inputs):
    """A first call plans and runs, and a second only runs."""
    options = resolve_options(None, {"target": "emulator", "strict": True})
    program, translating = seconds(lambda: translate(graph, "forward", torch.device("cpu"), options))
    first, second = (seconds(lambda: program(list(inputs)))[1] for _ in range(2))
    return translating + first - second


def median_seconds(graphs, inputs, rounds=5):
    """The graphs take turns of about equal length, so that a busy machine slows them alike."""
    largest = max(len(graph.graph.nodes) for graph in graphs)

    def turn(graph):
        repeats = round(largest / len(graph.graph.nodes))
        return statistics.mean(planning_seconds(graph, inputs) for _ in range(repeats))

    for graph in graphs:
        planning_seconds(graph, inputs)  # This compiles the kernels, which later calls find in memory.
    turns = [[turn(graph) for graph in graphs] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=[2_000, 20_000])
    parser.add_argument("-k", default="", help="only the shapes that match this regular expression")
    args = parser.parse_args()

    inputs = [torch.randn(16, 16), torch.randn(16, 16) / 16]
    print(f"{'shape':10}{args.nodes[0]:>10} nodes{args.nodes[1]:>10} nodes{'growth':>10}")
    for shape in (chain, views, shifts, norms, layers, fan_out, fan_in):
        if re.search(args.k, shape.__name__):
            graphs = [repeated(shape, nodes, inputs) for nodes in args.nodes]
            small, large = median_seconds(graphs, inputs)
            print(f"{shape.__name__:10}{small:14.2f} s{large:14.2f} s{large / small:10.1f}", flush=True)


if __name__ == "__main__":
    main()
