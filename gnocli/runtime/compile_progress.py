"""Progress messages while Numba compiles. A kernel that is loaded from the cache logs nothing."""

import logging
import math
import time

from numba.core import event

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 3.0


class CompileProgress(event.Listener):
    """A listener of the event "numba:compile", which Numba sends under its global lock."""

    def __init__(self) -> None:
        self._depth = 0  # a kernel's subroutines are compiled during the kernel's own event
        self._kernel_count = 0
        self._message_time = -math.inf

    def on_start(self, compile_event: event.Event) -> None:
        self._depth += 1
        module_name = str(compile_event.data["dispatcher"].py_func.__module__)
        if self._depth > 1 or not module_name.startswith("gnocli."):
            return
        self._kernel_count += 1
        if time.monotonic() - self._message_time >= _INTERVAL_SECONDS:
            self._message_time = time.monotonic()
            logger.info("compiling CPU kernel %d, for %s", self._kernel_count, module_name.partition(".")[2])

    def on_end(self, compile_event: event.Event) -> None:
        self._depth -= 1
