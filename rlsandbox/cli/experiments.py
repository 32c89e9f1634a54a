"""`rlsandbox run`."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from rlsandbox.cli import options
from rlsandbox.cli.head_start import start_workers_early
from rlsandbox.cli.output import run_study
from rlsandbox.core.errors import InputError


def run(
    context: typer.Context,
    env: Annotated[list[str], typer.Option(metavar="ID", help=f"{options.ENV_HELP} Repeat for more.")],
    agent: Annotated[
        list[str], typer.Option(metavar="NAME", help="A name from `list`, sb3:PPO or file.py:Class. Repeat for more.")
    ],
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    seeds: options.Seeds = "5",
    settings: options.Settings = None,
    grids: Annotated[
        list[str] | None, typer.Option("--grid", metavar="KEY=A,B", help="Run a variant for each value.")
    ] = None,
    env_arguments: options.EnvArguments = None,
    engine: options.Engine = "auto",
    evaluations: Annotated[str, typer.Option(metavar="N", help="Evaluations after the first.")] = "20",
    eval_episodes: options.EvalEpisodes = None,
    eval_cap: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="Steps in an evaluation episode without a time limit. Default: 1000, or twice training's longest.",
        ),
    ] = None,
    eval_env: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Evaluate on this env. Give one, or one for each --env.")
    ] = None,
    eval_env_arguments: options.EvalEnvArguments = None,
    keep: Annotated[
        str, typer.Option(metavar="last|all", help="With all, save the agent at each evaluation.")
    ] = "last",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Train agents on envs over several seeds. A --set or --grid key such as sarsa.gamma is for one agent."""
    if {"dqn", "dqn-plus"} & set(agent) and not scheduler:
        start_workers_early(
            context, [*agent, *env, *(eval_env or ()), *(settings or ())], options.seeds_of(seeds), workers, out
        )
    from rlsandbox.core.traced import traced_names
    from rlsandbox.envs import EnvSource
    from rlsandbox.studies.experiment.study import Experiment

    arguments = options.values("--env-arg", env_arguments)
    sources = [EnvSource(name, **arguments) for name in env]
    eval_names: Sequence[str | None] = eval_env or [None]
    if len(eval_names) not in (1, len(env)):
        raise InputError(f"give one --eval-env, or one for each of the {len(env)} envs, not {len(eval_names)}.")
    eval_sources = {
        source.name: other
        for source, name, eval_name in zip(sources, env, itertools.cycle(eval_names))
        if (other := options.eval_env(eval_name, eval_env_arguments, name, env_arguments))
    }
    agents = _agents(agent, options.values("--set", settings), options.pairs("--grid", grids))
    if any(traced_names(type(each)) for each in agents.values()) and not scheduler:  # the user's code has loaded now
        start_workers_early(context, [], options.seeds_of(seeds), workers, out)
    experiment = Experiment(
        sources,
        agents,
        steps=options.count("--steps", steps),
        episodes=options.count("--episodes", episodes),
        seeds=options.seeds_of(seeds),
        engine=engine,  # type: ignore[arg-type]
        evaluations=options.value_of(evaluations),
        eval_episodes=options.count("--eval-episodes", eval_episodes),
        eval_cap=None if eval_cap is None else options.value_of(eval_cap),
        eval_env=eval_sources,
        keep=keep,  # type: ignore[arg-type]
    )
    run_study(experiment, out, workers=workers, scheduler=scheduler, overwrite=overwrite, accept_changes=accept_changes)


def _agents(names: list[str], settings: dict[str, Any], grids: dict[str, str]) -> dict[str, Any]:
    from rlsandbox.agents.names import as_agent, default_label
    from rlsandbox.studies.experiment.grids import grid

    labels = [default_label(name) for name in names]
    if both := settings.keys() & grids.keys():
        raise InputError(f"{min(both)} is in both --set and --grid. Give it once.")
    agents: dict[str, Any] = {}
    for name, label in zip(names, labels, strict=True):
        if labels.count(label) > 1:
            raise InputError(f"two agents are called {label!r}. Give each once; --grid compares settings.")
        fixed = options.for_agent(settings, label, labels)
        varied = {
            key: options.value_of(f"[{text}]")
            for key, text in options.for_agent(grids, label, labels).items()
            if f"{label}.{key}" not in settings
        }
        try:
            agent = as_agent(name, **fixed | {key: choices[0] for key, choices in varied.items() if choices})
            agents |= grid(agent, label, **varied) if varied else {label: agent}
        except InputError as error:
            owner, colon, rest = str(error).partition(": ")
            raise InputError(f"{label}: {rest}" if colon and owner.isidentifier() else str(error)) from None
    return agents
