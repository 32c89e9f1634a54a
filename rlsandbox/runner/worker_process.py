"""A process that does runs: it uses one thread, and ends with its launcher."""

import os
import signal
import threading
import time
from typing import Any

from joblib.externals import loky

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


def pool_of_one() -> Any:
    return loky.ProcessPoolExecutor(1, initializer=_become_worker, initargs=(os.getpid(),), env=_ONE_THREAD)


def _become_worker(launcher: int) -> None:
    def exit_with_launcher() -> None:
        while os.getppid() == launcher:
            time.sleep(0.05)
        os._exit(1)

    # Loky restarts a worker that has grown by 300 MB, which importing torch alone does.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = 2**31
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
    threading.Thread(target=exit_with_launcher, daemon=True).start()
