"""`rlsandbox demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from rlsandbox.cli import options
from rlsandbox.cli.output import exit_on_failure, interruptible, print_board_command


def demo(
    out: options.Out = None,
    workers: options.Workers = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Seeds for each agent.")] = 5,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Q-learning and SARSA on the cliff, DQN on CartPole, and a shared trunk against separate networks."""
    from rlsandbox import Experiment, TransferStudy
    from rlsandbox.agents import QLearning, Sarsa
    from rlsandbox.core.errors import whole_number
    from rlsandbox.runner.output_folder import new_folder
    from rlsandbox.studies.study import Study

    textbook = {"learning_rate": 0.5, "epsilon": 0.1, "gamma": 1.0}
    cliff_walkers = {"q-learning": QLearning(**textbook), "sarsa": Sarsa(**textbook)}
    whole_number("workers", workers or 1)
    studies: dict[str, Study[Any]] = {
        "cliff": Experiment("CliffWalking-v1", cliff_walkers, episodes=500, seeds=4 * whole_number("seeds", seeds)),
        "cartpole": Experiment("CartPole-v1", ["dqn", "dqn-plus"], steps=100_000, seeds=seeds),
        "rooms": TransferStudy("rooms", arms=["shared"], seeds=seeds),
    }
    folder: Path = out or new_folder("demo")
    all_results = []
    with interruptible(out, folder):
        for name, study in studies.items():
            results = study.run(folder / name, workers=workers, overwrite=overwrite, accept_changes=accept_changes)
            print(f"\n{results}\n\nReport: {results.folder / 'report.html'}\n", flush=True)
            all_results.append(results)
    print_board_command(folder)
    exit_on_failure(*all_results)
