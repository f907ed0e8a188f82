"""A PyTorch training loop whose data loader is slow once: see docs/using/recipes.md.

With an argument, PyTorch's own profiler writes its trace there.
"""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset


def read_from_cache(index):
    return torch.full([16], index / 256)


def read_from_archive(index):
    time.sleep(1.5)  # Cold storage answers.
    return read_from_cache(index)


class Samples(Dataset):
    def __len__(self):
        return 256

    def __getitem__(self, index):
        return (read_from_archive if index == 150 else read_from_cache)(index), index % 2


def train(profiler=None):
    model = torch.nn.Linear(16, 2)
    for inputs, labels in DataLoader(Samples(), batch_size=8, num_workers=2):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        for weights in model.parameters():
            weights.data -= 0.1 * weights.grad
        if profiler:
            profiler.step()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        train()
    else:
        schedule = torch.profiler.schedule(wait=1, warmup=1, active=30, repeat=1)
        with torch.profiler.profile(schedule=schedule) as profiler:
            train(profiler)
        profiler.export_chrome_trace(sys.argv[1])
