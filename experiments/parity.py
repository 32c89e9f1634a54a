"""Caruana's (1997) four parity tasks, as a family of your own. Every way of sharing, and `auto`."""

import itertools

import numpy as np

from rlsandbox import DataFamily, DataTask, TransferStudy
from rlsandbox.envs.families import Role


class Parity(DataFamily):
    """Of eight bits, each task joins the first with the parity of the next five. The last two do not matter."""

    name = "parity"
    threshold = 0.8
    score_bounds = (0, 1)
    sizes = (16, 32, 64, 128)

    def tasks(self, role: Role, seed: int) -> list[DataTask]:
        bits = np.random.default_rng(seed).permutation(list(itertools.product([False, True], repeat=8)))
        first, parity = bits[:, 0], bits[:, 1:6].sum(axis=1) % 2 == 1
        labels = {"or": first | parity, "not-or": ~first | parity, "and": first & parity, "not-and": ~first & parity}
        return [DataTask(name, bits[:128], y[:128], bits[128:], y[128:]) for name, y in labels.items()]


results = TransferStudy(Parity(), arms=["shared", "pooled", "conditioned", "experts", "auto"], seeds=10).run()

print(results)
results.plot().savefig(results.folder / "parity.png", dpi=200)
print(f"\nFigure: {results.folder / 'parity.png'}")
