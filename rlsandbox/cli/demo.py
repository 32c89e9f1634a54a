"""`rlsandbox demo`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from rlsandbox.cli import options
from rlsandbox.cli.head_start import start_workers_early
from rlsandbox.cli.output import exit_on_failure, interruptible, print_board_command


def demo(
    context: typer.Context,
    out: options.Out = None,
    workers: options.Workers = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Seeds for each agent.")] = 20,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Variants in five lines beside their parents, on the cliff and on CartPole; a shared trunk against none."""
    start_workers_early(context, [], seeds, workers, out)
    from rlsandbox import Experiment, Linear, TransferStudy
    from rlsandbox.agents import QLearning, Sarsa
    from rlsandbox.cli.demo_variant import Cautious, SoftDQN
    from rlsandbox.core.errors import whole_number
    from rlsandbox.runner.output_folder import new_folder
    from rlsandbox.studies.study import Study

    whole_number("workers", workers or 1)
    # At a constant rate SARSA's values never settle, and its greedy policy often walks in circles.
    cliff = {"learning_rate": Linear(0.5, 0), "epsilon": 0.1, "gamma": 1.0}
    walkers = {"q-learning": QLearning(**cliff), "cautious": Cautious(**cliff), "sarsa": Sarsa(**cliff)}
    parts: dict[str, tuple[str, Study[Any]]] = {
        "cliff": (
            "Q-learning learns the way along the cliff, 13 steps, and falls off it as it explores. SARSA learns a "
            f"safer one, and so does this variant of Q-learning:\n\n{inspect.getsource(Cautious)}",
            Experiment("CliffWalking-v1", walkers, episodes=2_000, seeds=whole_number("seeds", seeds)),
        ),
        "cartpole": (
            "DQN balances a pole, for 500 steps at most. DQNPlus is DQN with other defaults. This variant of DQN "
            f"is compiled like them:\n\n{inspect.getsource(SoftDQN)}",
            Experiment("CartPole-v1", ["dqn", SoftDQN(), "dqn-plus"], steps=100_000, seeds=seeds),
        ),
        "rooms": (
            "Eight goals in the same rooms are learned by one network with a shared trunk, or by eight.\n",
            TransferStudy("rooms", arms=["shared"], seeds=seeds),
        ),
    }
    folder: Path = out or new_folder("demo")
    all_results = []
    with interruptible(out, folder):
        for number, (name, (question, study)) in enumerate(parts.items(), 1):
            print(f"{number} of {len(parts)}. {question}", flush=True)
            results = study.run(folder / name, workers=workers, overwrite=overwrite, accept_changes=accept_changes)
            print(f"{results}\n\nReport: {results.folder / 'report.html'}\n", flush=True)
            all_results.append(results)
    print_board_command(folder)
    exit_on_failure(*all_results)
