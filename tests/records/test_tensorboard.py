import http.client
import json
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
from doubles import scalars
from tensorboard import context, manager
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.data import server_ingester
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.custom_scalar.custom_scalars_plugin import CustomScalarsPlugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups
from tensorboard.util.grpc_util import ChannelCredsType

from rlsandbox import load_results
from rlsandbox.cli import board_server
from rlsandbox.records import open_boards
from rlsandbox.records.events import EventFile, event_files, hide_events, seed_events
from rlsandbox.records.manifest import Conditions, Group
from rlsandbox.records.metrics import Metrics
from rlsandbox.records.run_folder import RunFolder, RunRecord
from rlsandbox.runner.mean_run import write_mean_run
from rlsandbox.runner.output_folder import claimed
from rlsandbox.runner.stale_events import renew_events, results_folders

FIXTURES = Path(__file__).parents[1] / "fixtures"
REQUEST = context.RequestContext()


def group_of(agent="a", settings=None, **fields):
    defaults = {"problem": "lake", "unit": "step", "folder": f"lake/{agent}", "identity": {"settings": settings or {}}}
    return Group(learner=agent, protocol=Conditions(budget="10 steps", inputs={}), **defaults | fields)


def write_mean(root, group, *returns, failed=False):
    """A finished seed for each return, which it reaches at step 10, from 0."""
    records = [
        RunRecord(group, seed, RunFolder(root), "finished", metrics=Metrics({"eval/return": [(0, 0), (10, value)]}))
        for seed, value in enumerate(returns)
    ]
    write_mean_run(root, group, records + [RunRecord(group, 99, RunFolder(root), "failed")] * failed)
    return root / group.folder / "mean"


def write_seed(root, group, last_step, value):
    with seed_events(root / group.folder / "seed-0", group) as events:
        events.scalars(0, {"eval/return": 0})
        events.scalars(last_step, {"eval/return": value})
    return root / group.folder / "seed-0"


def files_in(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def python_loader(folder):
    multiplexer = EventMultiplexer(tensor_size_guidance={"scalars": 0})
    provider = MultiplexerDataProvider(multiplexer, str(folder))
    return lambda: multiplexer.AddRunsFromDirectory(str(folder)).Reload() and provider


def curves(provider, prefixes):
    runs = provider.read_scalars(REQUEST, experiment_id="", plugin_name="scalars", downsample=100)
    return {
        run: [(point.step, None if math.isnan(point.value) else point.value) for point in points]
        for run, tags in runs.items()
        for tag, points in tags.items()
        if tag.startswith(prefixes)
    }


@pytest.fixture(params=["python", "fast"])
def comes_to_show(request, tmp_path):
    """Asserts which curves a TensorBoard that stays open on tmp_path draws at the top of its page."""
    earlier = set(psutil.Process().children())
    if request.param == "python":
        reloaded = python_loader(tmp_path)
    else:
        ingester = server_ingester.SubprocessServerDataIngester(
            server_ingester.get_server_binary(),
            str(tmp_path),
            reload_interval=1,
            channel_creds_type=ChannelCredsType.LOCAL,
            extra_flags=["--host=127.0.0.1"],
        )
        ingester.start()
        reloaded = lambda: ingester.data_provider  # noqa: E731

    def check(expected):
        deadline = time.monotonic() + 20
        while (shown := curves(reloaded(), ("agents/", "by seed/"))) != expected and time.monotonic() < deadline:
            time.sleep(0.05)
        assert shown == expected

    yield check
    for child in set(psutil.Process().children()) - earlier:
        child.kill()
        child.wait()


@pytest.fixture
def format_1(tmp_path):
    return Path(shutil.copytree(FIXTURES / "format-1", tmp_path / "runs/old"))


def test_only_what_can_be_compared_shares_a_chart(tmp_path):
    write_mean(tmp_path, group_of("a"), 1, 3)
    write_mean(tmp_path, group_of("b"), 5)
    write_mean(tmp_path, group_of("by-episodes", unit="episode"), 6)
    write_mean(tmp_path, group_of("frozen", panel="held-out tasks"), 7)
    write_mean(tmp_path, group_of("trial", search=True), 8)
    provider = python_loader(tmp_path)()
    assert curves(provider, "agents/lake (steps)") == {
        "lake/a/mean": [(0, 0), (10, 2)],
        "lake/b/mean": [(0, 0), (10, 5)],
    }
    assert curves(provider, "details of lake (steps)/eval/return") == curves(provider, "agents/lake (steps)")
    assert list(curves(provider, "agents/lake (episodes)")) == ["lake/by-episodes/mean"]
    assert list(curves(provider, "agents/lake, held-out tasks (steps)")) == ["lake/frozen/mean"]
    assert "lake/trial/mean" in curves(provider, "search/").keys() - curves(provider, "agents/").keys()


def test_a_seed_repeats_its_headline_and_nothing_else(tmp_path):
    with seed_events(tmp_path, group_of(problem="iris", unit=None, headline="score/r2")) as events:
        events.scalars(1, {"score/r2": 0.5, "score/mae": 2, "step": 1})
    assert scalars(tmp_path) == {"score/r2": [(1, 0.5)], "score/mae": [(1, 2)], "by seed/iris: score/r2": [(1, 0.5)]}


def test_each_env_has_a_band_chart_whatever_its_name(tmp_path):
    write_mean(tmp_path, group_of("a", problem="ALE/Pong (v5)+"), 1, 3)
    write_mean(tmp_path, group_of("b"), 1, 3)
    layout = CustomScalarsPlugin(TBContext(data_provider=python_loader(tmp_path)())).layout_impl(REQUEST, "")
    pong, lake = json.loads(layout)["category"][0]["chart"]
    assert (pong["title"], lake["title"]) == ("ALE/Pong [v5]+ [steps]/eval/return", "lake [steps]/eval/return")
    (tags,), logged = pong["margin"]["series"], scalars(tmp_path / "lake/a/mean")
    ends = [logged[tags[part]][-1][1] for part in ("lower", "value", "upper")]
    assert ends == pytest.approx([2 - 12.706, 2, 2 + 12.706], abs=1e-3)


def test_a_band_stays_within_known_bounds(tmp_path):
    logged = scalars(write_mean(tmp_path, group_of(bounds={"eval/return": (0, 4)}), 1, 3))
    for tag in ("eval/return", "lake [steps]/eval/return"):
        assert [logged[f"{part}/{tag}"][-1][1] for part in ("mean_low", "mean", "mean_high")] == [0, 2, 4]


def test_a_setting_sorts_where_some_agents_have_a_number_and_others_a_schedule(tmp_path):
    for agent, epsilon in {"a": 10, "b": "linear:1:0.1:0.2", "c": 9, "d": None, "e": True}.items():
        write_mean(tmp_path, group_of(agent, {"epsilon": epsilon}), 1)
    backend = backend_context.Context(TBContext(data_provider=python_loader(tmp_path)()))

    def sorted_by(column):
        order = api_pb2.ColParams(hparam=column, order=api_pb2.ORDER_ASC)
        request = api_pb2.ListSessionGroupsRequest(
            col_params=[order], allowed_statuses=[api_pb2.STATUS_UNKNOWN], slice_size=9
        )
        rows = list_session_groups.Handler(REQUEST, backend, "", request).run().session_groups
        return "".join(row.hparams["agent"].string_value for row in rows)

    assert (sorted_by("epsilon"), sorted_by("epsilon (text)")) == ("cabde", "debac")


def test_a_mean_is_written_again_only_when_it_would_differ(tmp_path):
    folder = write_mean(tmp_path, group_of(), 1, 3)
    before = files_in(tmp_path)
    write_mean(tmp_path, group_of(seeds=[0, 1, 2]), 1, 3)
    assert files_in(tmp_path) == before
    for changes in ({}, {"settings": {"gamma": 1}}, {"bounds": {"eval/return": (0, 9)}}, {"panel": "p"}):
        write_mean(tmp_path, group_of(), 1, 3)
        before = files_in(tmp_path)
        write_mean(tmp_path, group_of(**changes), 1, 3 if changes else 5)
        assert files_in(tmp_path) != before
    assert scalars(folder)["seeds/finished"] == [(0, 2)]


def test_a_mean_that_was_cut_short_does_not_pass_for_current(tmp_path, monkeypatch):
    folder = write_mean(tmp_path, group_of(), 1)
    with monkeypatch.context() as patch:
        patch.setattr(EventFile, "scalars", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            write_mean(tmp_path, group_of(), 1, 3)
    assert scalars(folder)["eval/return"] == [(0, 0), (10, 1)]
    assert scalars(write_mean(tmp_path, group_of(), 1, 3))["eval/return"] == [(0, 0), (10, 2)]


def test_emptied_files_do_not_pile_up(tmp_path):
    write_mean(tmp_path, group_of(), 1)
    emptied, current = event_files(folder := write_mean(tmp_path, group_of(), 2))
    os.utime(emptied, (0, 0))
    write_mean(tmp_path, group_of(), 3)
    assert event_files(folder)[:-1] == [current]
    assert not list(LegacyEventFileLoader(str(current)).Load())


def test_a_backup_made_of_links_keeps_its_events(tmp_path):
    shutil.copytree(write_mean(tmp_path, group_of(), 1), tmp_path / "backup", copy_function=os.link)
    write_mean(tmp_path, group_of(), 2)
    assert scalars(tmp_path / "backup")["eval/return"] == [(0, 0), (10, 1)]


def test_an_open_tensorboard_follows_added_resumed_and_failed_seeds(tmp_path, comes_to_show):
    mean, seed = write_mean(tmp_path, group_of(), 1), write_seed(tmp_path, group_of(), 20, 1)
    comes_to_show({"lake/a/mean": [(0, 0), (10, 1)], "lake/a/seed-0": [(0, 0), (20, 1)]})
    write_mean(tmp_path, group_of(), 1, 3)
    write_mean(tmp_path, group_of(), 1, 3, 5)
    write_seed(tmp_path, group_of(), 10, 2)
    comes_to_show({"lake/a/mean": [(0, 0), (10, 3)], "lake/a/seed-0": [(0, 0), (10, 2)]})
    assert (scalars(mean)["eval/return"], scalars(seed)["eval/return"]) == ([(0, 0), (10, 3)], [(0, 0), (10, 2)])
    write_mean(tmp_path, group_of(), 1, 3, 5, failed=True)
    comes_to_show({"lake/a/mean": [(0, None)], "lake/a/seed-0": [(0, 0), (10, 2)]})


def test_an_open_tensorboard_shows_new_runs_in_place_of_those_moved_aside(tmp_path, comes_to_show, monkeypatch):
    monkeypatch.setattr(manager, "get_all", list)
    folders = write_mean(tmp_path, group_of(), 1), write_seed(tmp_path, group_of(), 20, 1)
    with EventFile(folders[1], "values") as events:
        events.image("policy/values", b"picture", 1, 1)
    comes_to_show({"lake/a/mean": [(0, 0), (10, 1)], "lake/a/seed-0": [(0, 0), (20, 1)]})
    contents = sorted(content for content, _ in files_in(tmp_path).values())
    moves = {folder: tmp_path / "replaced" / folder.name for folder in folders}
    for old, new in moves.items():
        hide_events(old)
        shutil.move(old, new)
    open_boards.make_way_for_new_events(tmp_path, moves)
    write_mean(tmp_path, group_of(), 7)
    write_seed(tmp_path, group_of(), 10, 7)
    comes_to_show({"lake/a/mean": [(0, 0), (10, 7)], "lake/a/seed-0": [(0, 0), (10, 7)]})
    assert sorted(content for content, _ in files_in(tmp_path / "replaced").values()) == contents


@pytest.mark.parametrize("name", ["format-1", *(f"format-1-studies/{kind}" for kind in ("tuning", "comparison"))])
def test_old_folders_get_events_once_and_nothing_else_changes(tmp_path, name):
    folder = Path(shutil.copytree(FIXTURES / name, tmp_path / "old"))
    before = files_in(folder)
    renew_events(folder)
    after = files_in(folder)
    assert {path: file for path, file in after.items() if "tfevents" not in path.name} == before
    assert all(scalars(run) and scalars(run.parent / "mean") for run in folder.glob("*/*/seed-*"))
    renew_events(folder)
    assert files_in(folder) == after


def test_events_in_an_older_layout_are_replaced(format_1):
    seed = format_1 / "FrozenLake-v1/sarsa/seed-0"
    with EventFile(seed) as events:
        events.scalars(0, {"eval/return": 99})
    renew_events(format_1)
    stored = load_results(format_1).curves().query("agent == 'sarsa' and seed == 0")
    for tag in ("eval/return", "by seed/FrozenLake-v1 (steps)"):
        assert dict(scalars(seed)[tag]) == pytest.approx(dict(zip(stored.step, stored.eval_return, strict=True)))
        assert len(scalars(seed)[tag]) == len(stored)


def test_a_folder_that_a_launch_holds_is_left_alone(format_1):
    with claimed(format_1, "experiment", "", ()):
        renew_events(format_1)
    assert not list(format_1.rglob("*tfevents*"))


def test_a_folder_that_cannot_be_written_gets_a_notice(format_1, caplog):
    (format_1 / ".lock").mkdir()  # permissions would not stop root
    renew_events(format_1)
    assert "may lack charts" in caplog.text
    assert not list(format_1.rglob("*tfevents*"))


def test_replaced_runs_and_foreign_manifests_are_passed_over(format_1, caplog):
    runs = format_1.parent
    shutil.copytree(FIXTURES / "format-1", format_1 / "replaced/1")
    shutil.copytree(FIXTURES / "format-1", runs / "replaced")  # a user's own name, outside any results folder
    (runs / "manifest.json").write_text("{}")
    assert results_folders(runs / "old") == [format_1]
    assert format_1 in results_folders(runs)
    assert "rlsandbox did not write it" in caplog.text
    (runs / "manifest.json").unlink()
    assert results_folders(runs) == [format_1, runs / "replaced"]


def test_board_says_what_is_wrong_with_its_input(cli, format_1):
    shutil.copytree(FIXTURES / "format-1", format_1 / "replaced/1")
    Path("empty").mkdir()
    for line, message in {
        "missing": "missing is not a folder",
        "empty": "empty is not a results folder and holds none",
        "runs/old/FrozenLake-v1": f"part of, {format_1}",
        "runs/old/replaced/1": f"part of, {format_1}",
        "runs --port 70000": "between 0 and 65535",
    }.items():
        code, _, err = cli(f"board {line}")
        assert (code, message in err) == (2, True), err


def test_a_port_in_use_is_refused(cli, format_1):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = cli(f"board runs --port {taken.getsockname()[1]}")
    assert (code, "Choose another --port" in err) == (2, True)


@pytest.mark.parametrize(("stop", "load_fast"), [(signal.SIGINT, "false"), (signal.SIGTERM, "true")])
def test_board_serves_the_comparison_until_it_is_stopped(format_1, stop, load_fast, monkeypatch):
    command = [sys.executable, "-m", "rlsandbox", "board", "runs", f"--load_fast={load_fast}"]
    with psutil.Popen(command, cwd=format_1.parent.parent, stdout=subprocess.PIPE, text=True) as board:
        try:
            link = urlsplit(board.stdout.readline().split()[1])
            connection = http.client.HTTPConnection(link.netloc)
            connection.request("GET", "/data/plugin/timeseries/tags")
            runs = json.load(connection.getresponse())["scalars"]["runTagInfo"]
            connection.close()
            children = board.children()
            listening = [own for each in (board, *children) for own in each.net_connections() if own.status == "LISTEN"]
            waits = []
            with monkeypatch.context() as patch:
                patch.setattr(time, "sleep", waits.append)
                for root in (format_1, FIXTURES):
                    open_boards.make_way_for_new_events(root, {root / "old": root / "new"})
        finally:
            board.send_signal(stop)
        assert board.wait(60) == 0
    assert [own.laddr.ip for own in listening] == ["127.0.0.1"] * (2 if load_fast == "true" else 1)
    assert not any(child.is_running() for child in children)
    compared = {run for run, tags in runs.items() if "agents/FrozenLake-v1 (steps)" in tags}
    assert compared == {"old/FrozenLake-v1/dqn/mean", "old/FrozenLake-v1/sarsa/mean"}
    assert len(waits) == 1  # replacing runs waits for this board only in the folder that it shows


def test_the_link_turns_smoothing_off_and_colours_by_folder_and_agent():
    query = parse_qs(urlsplit(board_server.link(6006)).query)
    assert query["smoothing"] == ["0"]
    pattern = query["runColorGroup"][0].removeprefix("regex:")
    runs = "lake/sarsa/mean", "cliff/sarsa/seed-10", "runs/x/lake/dqn/seed-0"
    assert [re.search(pattern, run).groups() for run in runs] == [("", "sarsa"), ("", "sarsa"), ("runs/x/", "dqn")]


def test_each_edit_of_the_page_fits_the_installed_tensorboard():
    with zipfile.ZipFile(board_server.edited_page()) as page:
        assert [page.read(name).count(new) for name, _, new in board_server._PAGE_EDITS] == [1, 1, 1]
