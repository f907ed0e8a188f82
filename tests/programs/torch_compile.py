import torch
from work import steps

import tracereel

graphs = []


def backend(graph, inputs):
    graphs.append(len(graph.graph.nodes))
    return graph.forward


@torch.compile(backend=backend)
def model(x):
    return (x.sin() + 1).relu()


for _ in range(4):
    with tracereel.zone("model"):
        print(model(torch.arange(3.0)))
    steps(5)
print(graphs)
