"""`rlsandbox transfer` and `rlsandbox tune`."""

from typing import Annotated, Any

import typer

from rlsandbox.cli import options
from rlsandbox.cli.output import run_study
from rlsandbox.core.errors import InputError


def transfer(
    family: Annotated[str, typer.Argument(help="rooms, cartpole, teacher or digits.")],
    seeds: options.Seeds = "10",
    steps: options.Steps = None,
    arms: Annotated[
        list[str] | None,
        typer.Option("--arm", metavar="NAME", help="Only this arm and what it needs. Repeat for more."),
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="A DQN: dqn-plus or file.py:Class.")] = None,
    settings: options.Settings = None,
    family_arguments: Annotated[
        list[str] | None, typer.Option("--family-arg", metavar="KEY=VALUE", help="Such as relatedness=0.5.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(metavar="SCORE", help="The score that counts as learned.")] = None,
    search_rates: Annotated[
        bool, typer.Option("--search-rates", help="Find each arm's learning rate, even where the family ships one.")
    ] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Measure whether sharing a trunk helps, against matched baselines and controls."""
    from rlsandbox.agents.names import as_agent
    from rlsandbox.studies.transfer.study import TransferStudy, built_in_family

    study = TransferStudy(
        built_in_family(family, **options.values("--family-arg", family_arguments)),
        agent=None if agent is None else as_agent(agent),
        settings=options.values("--set", settings),
        seeds=options.seeds_of(seeds),
        steps=options.count("--steps", steps),
        arms=arms,
        threshold=threshold,
        rates="search" if search_rates else None,
    )
    run_study(study, out, workers=workers, scheduler=scheduler, overwrite=overwrite, accept_changes=accept_changes)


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
