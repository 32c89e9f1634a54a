"""`rlsandbox tune`."""

from typing import Annotated, Any

import typer

from rlsandbox.cli import options
from rlsandbox.cli.output import run_study
from rlsandbox.core.errors import InputError


def tune(
    env: Annotated[str, typer.Option(metavar="ID", help=options.ENV_HELP)],
    agent: Annotated[str, typer.Option(metavar="NAME", help="A name from `list`, sb3:PPO or file.py:Class.")],
    search: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=SPACE", help="LOW:HIGH, LOW:HIGH:log, or choices A,B,C. Repeat for more settings."),
    ] = None,
    steps: options.Steps = None,
    episodes: options.Episodes = None,
    trials: Annotated[int, typer.Option(metavar="N", help="How many settings to try.")] = 30,
    trial_seeds: Annotated[int, typer.Option(metavar="N", help="Seeds in each trial.")] = 3,
    seeds: options.Seeds = "10",
    settings: options.Settings = None,
    env_arguments: options.EnvArguments = None,
    engine: options.Engine = "auto",
    eval_episodes: options.EvalEpisodes = None,
    eval_env: Annotated[str | None, typer.Option(metavar="ID", help="Evaluate on this env.")] = None,
    eval_env_arguments: options.EvalEnvArguments = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Search an agent's settings, then run the winner and the defaults on fresh --seeds."""
    from rlsandbox.agents.names import as_agent
    from rlsandbox.envs import EnvSource
    from rlsandbox.studies.tuning.study import Tuning

    tuning = Tuning(
        as_agent(agent, **options.values("--set", settings)),
        EnvSource(env, **options.values("--env-arg", env_arguments)),
        {key: _space(key, text) for key, text in options.pairs("--search", search).items()},
        steps=options.count("--steps", steps),
        episodes=options.count("--episodes", episodes),
        trials=trials,
        trial_seeds=trial_seeds,
        seeds=options.seeds_of(seeds),
        engine=engine,  # type: ignore[arg-type]
        eval_episodes=options.count("--eval-episodes", eval_episodes),
        eval_env=options.eval_env(eval_env, eval_env_arguments, env, env_arguments),
    )
    run_study(tuning, out, workers=workers, scheduler=scheduler, overwrite=overwrite, accept_changes=accept_changes)


def _space(key: str, text: str) -> Any:
    parts = [options.value_of(part) for part in text.split(":")]
    if len(parts) == 1 or not isinstance(parts[0], int | float):  # a schedule has colons too
        return options.value_of(f"[{text}]")
    if not isinstance(parts[1], int | float) or parts[2:] not in ([], ["log"]):
        raise InputError(f"--search {key}={text}: write LOW:HIGH, LOW:HIGH:log, or choices A,B,C.")
    return tuple(parts)
