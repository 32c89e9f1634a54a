"""Does a shared trunk help when tasks share their perception? Every arm and control on `rooms`."""

from rlsandbox import TransferStudy

results = TransferStudy("rooms", seeds=10).run()

print(results)
results.plot().savefig(results.folder / "rooms.png", dpi=200)
print(f"\nFigure: {results.folder / 'rooms.png'}")
