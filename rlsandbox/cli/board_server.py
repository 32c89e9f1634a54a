"""TensorBoard, run in this process and set up to open on the comparison."""

import contextlib
import http.client
import io
import logging
import os
import re
import socket
import sys
import threading
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import quote, urlencode

import psutil
from tensorboard import assets, program

from rlsandbox.core.errors import InputError

_HOST = "127.0.0.1"
_SAME_COLOUR = "(.*?)[^/]+/([^/]+)/[^/]+$".replace("/", re.escape(os.sep))
"""Of a run's name, FOLDER/ENV/AGENT/SEED, it captures the folder and the agent."""
_PAGE_EDITS = [
    # Above 500 runs the page selects none, and draws nothing.
    ("index.js", b"runsForAllExperiments.length<=500", b"runsForAllExperiments.length<=Infinity"),
    # To the page, the end of a rising curve is an outlier, which it leaves off the chart.
    ("index.js", b"ignoreOutliers:!0", b"ignoreOutliers:false"),
    # A browser may hold the unedited script, from a plain TensorBoard on the same port.
    ("index.html", b"index.js?_file_hash=", b"index.js?_file_hash=edited-"),
]
"""Defaults that no flag or link can change: the file, the text to find, and what replaces it."""
_POLL_SECONDS = 0.5
_EMPTY_FOLDER_SECONDS = 5.0


def require_free(port: int) -> None:
    if not 0 <= port <= 65535:
        raise InputError(f"--port must lie between 0 and 65535, not {port}.")
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        raise InputError(f"port {port} is in use or reserved. Choose another --port, or leave it out.") from None


def serve(folder: Path, port: int, *, load_fast: str) -> bool:
    """Until Ctrl-C or SIGTERM. Port 0 stands for a free one. Returns whether TensorBoard could start."""
    _allow_many_open_files()
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of each mean that replaces another
    tensorboard = program.TensorBoard(assets_zip_provider=edited_page, server_class=_start_server)
    tensorboard.configure(
        logdir=str(folder.resolve()),
        host=_HOST,
        port=port,
        load_fast=load_fast,
        extra_data_server_flags=f"--host={_HOST}",
    )
    # Its note on the fast loader has a link too, and ours should be the only one. `program` is a lazy stand-in.
    quiet = mock.patch.object(sys.modules["tensorboard.program"], "_DATA_SERVER_ADVISORY_MESSAGE", "", create=True)
    with _ending_children(), quiet:
        return not tensorboard.main()


def link(port: int) -> str:
    query = urlencode({"smoothing": 0, "runColorGroup": f"regex:{_SAME_COLOUR}"}, quote_via=quote)
    # The part after # is for the older tabs, such as Custom Scalars, which select no runs if over 40 match.
    return f"http://{_HOST}:{port}/?{query}#timeseries&_smoothingWeight=0&regexInput=mean%24"


def edited_page() -> io.BytesIO:
    """TensorBoard's web files, as a zip archive."""
    archive = io.BytesIO()
    with (
        assets.get_default_assets_zip_provider()() as file,
        zipfile.ZipFile(file) as stock,
        zipfile.ZipFile(archive, "w") as edited,
    ):
        for name in stock.namelist():
            content = stock.read(name)
            for edited_name, old, new in _PAGE_EDITS:
                if name == edited_name:
                    content = content.replace(old, new)
            edited.writestr(name, content)
    return archive


def _start_server(app: Any, flags: Any) -> Any:
    server = program.WerkzeugServer(app, flags)
    announcer = threading.Thread(target=_print_link_once_loaded, args=[server.server_port], daemon=True)
    server.print_serving_message = announcer.start
    return server


def _print_link_once_loaded(port: int) -> None:
    """The page shows what was loaded when it was opened, so an early link would give a part of the comparison."""
    give_up_at, before = time.monotonic() + _EMPTY_FOLDER_SECONDS, b""
    with contextlib.suppress(OSError, http.client.HTTPException):
        while (tags := _loaded_tags(port)) != before or (tags == b"{}" and time.monotonic() < give_up_at):
            before = tags
            time.sleep(_POLL_SECONDS)
    print(f"Open {link(port)}\nCtrl-C ends it.", flush=True)


def _loaded_tags(port: int) -> bytes:
    with contextlib.closing(http.client.HTTPConnection(_HOST, port)) as connection:
        connection.request("GET", "/data/plugin/scalars/tags")
        return connection.getresponse().read()


def _allow_many_open_files() -> None:
    """The fast loader holds each event file open, and skips those beyond the limit, which is often 256 or 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for limit in (hard, max(soft, 10_240)):  # macOS refuses its own hard limit
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                return


@contextlib.contextmanager
def _ending_children() -> Iterator[None]:
    """The fast loader is a process, which TensorBoard leaves to notice by itself that it is no longer needed."""
    earlier = set(psutil.Process().children())
    try:
        yield
    finally:
        for child in set(psutil.Process().children()) - earlier:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
                child.wait()
