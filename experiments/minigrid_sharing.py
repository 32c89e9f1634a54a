"""Which way of sharing suits tasks that were designed elsewhere? Four MiniGrid envs. Needs the minigrid extra."""

from rlsandbox import TransferStudy

results = TransferStudy("minigrid", seeds=30).run()

print(results)
results.plot().savefig(results.folder / "minigrid.png", dpi=200)
print(f"\nFigure: {results.folder / 'minigrid.png'}")
