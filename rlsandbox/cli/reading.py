"""`rlsandbox report`, `play` and `list`."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from rlsandbox.cli import options
from rlsandbox.core.errors import printable


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR [DIR ...]", help="Results folders, finished or not.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: the folder itself, or for several a new one in runs/]")
    ] = None,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Write report.html, the figures as PNG and PDF, and the table as Markdown and LaTeX."""
    from rlsandbox.runner.output_folder import new_folder
    from rlsandbox.studies.loading import load_results

    results = load_results(*folders, accept_changes=accept_changes)
    print(results, end="\n\n", flush=True)
    if out is None and len(results.folders) > 1:
        out = new_folder("report")
    print(f"Report: {printable(str(results.report(out)))}")


def play(
    run: Annotated[Path, typer.Argument(help="A run's folder, such as runs/x/Taxi-v4/sarsa/seed-0.")],
    agent: Annotated[str | None, typer.Option(metavar="FILE.py:CLASS", help="The class, if it is your own.")] = None,
    env: Annotated[str | None, typer.Option(metavar="ID", help="The env, if it is your own, as for `run`.")] = None,
    env_arguments: options.EnvArguments = None,
    episodes: Annotated[int, typer.Option(metavar="N", help="Episodes to play.")] = 1,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the episodes.")] = 0,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: play.gif in the run's folder]")] = None,
) -> None:
    """Write a GIF of a trained agent, which TensorBoard shows too. Needs no screen."""
    from rlsandbox.agents.names import find_class
    from rlsandbox.studies.experiment.gifs import play_run

    arguments = options.values("--env-arg", env_arguments)
    path = play_run(run, find_class(agent) if agent else None, env, arguments, episodes=episodes, seed=seed, out=out)
    print(f"Replay: {printable(str(path))}")


def list_names(
    agent: Annotated[str | None, typer.Argument(help="An agent whose settings to show, such as dqn.")] = None,
) -> None:
    """Show the agents, task families and envs, or one agent's settings."""
    import gymnasium

    from rlsandbox.agents.names import BUILT_IN, as_agent, find_class
    from rlsandbox.agents.storage import plain_settings
    from rlsandbox.studies.transfer.given_tasks import FAMILIES, built_in_family

    if agent is not None:
        for name, value in plain_settings(as_agent(agent)).items():
            print(printable(f"{name}={value}"))
        return
    print("Agents (`rlsandbox list NAME` shows the settings)")
    for name in BUILT_IN:
        print(f"  {name:<18} {_first_line(find_class(name))}")
    print(f"  {'sb3:PPO':<18} Stable-Baselines3; also sb3:A2C, sb3:DQN, sb3:SAC, sb3:TD3 and sb3:DDPG.")
    print(f"  {'file.py:Class':<18} Your own.")
    print("\nTask families, for `rlsandbox transfer`")
    for name in FAMILIES:
        print(f"  {name:<18} {_first_line(type(built_in_family(name)))}")
    print("\nEnvs: any Gymnasium id, module:Id-v0 or file.py:function. Registered here:")
    gymnasium.pprint_registry(exclude_namespaces=["phys2d", "tabular"], num_cols=3)


def _first_line(kind: type) -> str:
    return (inspect.getdoc(kind) or "").partition("\n")[0]
