"""A lock that a forked child can take."""

import os
import threading


class Lock:
    """Reentrant, and separate in each process: a child lacks the thread that may hold its copy."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *exception: object) -> None:
        # A child that was forked inside the `with` leaves it without having entered.
        if lock := self._by_process.get(os.getpid()):
            lock.release()
