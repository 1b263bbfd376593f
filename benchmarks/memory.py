"""How much memory this process has to itself. Mapped files do not count."""

import re
import threading
from pathlib import Path


def private_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status)))


def peak_during(run):
    """Call `run`, and return the most private memory that was seen meanwhile."""
    seen, done = [private_bytes()], threading.Event()

    def watch():
        while not done.wait(0.005):
            seen.append(private_bytes())

    (watcher := threading.Thread(target=watch)).start()
    try:
        run()
    finally:
        done.set()
        watcher.join()
    return max(seen)
