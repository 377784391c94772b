"""Time worked: the monotonic clock less the pauses in which this process did not run, as when a laptop sleeps."""

import threading
from time import monotonic, sleep

_BEAT_SECONDS = 0.5
_PAUSE_SECONDS = 5.0  # A busy machine delays a beat, but not by this much.


class Stopwatch:
    """Measures time worked. A thread beats twice a second, and a long gap between two beats is taken for a pause."""

    def __init__(self) -> None:
        self._lock, self._thread = threading.Lock(), threading.Thread()
        self._last_beat = 0.0
        self._pauses: list[tuple[float, float]] = []

    def watch(self) -> None:
        """Notice pauses from now on. A second call does nothing."""
        with self._lock:
            if not self._thread.is_alive():
                self._last_beat = monotonic()
                self._thread = threading.Thread(target=self._keep_beating, name="ttc-stopwatch", daemon=True)
                self._thread.start()

    def _beat(self) -> float:
        """Record a pause if the last beat was long ago, and return the time."""
        with self._lock:
            now = monotonic()
            if now - self._last_beat > _PAUSE_SECONDS:
                self._pauses.append((self._last_beat, now))
            self._last_beat = now
            return now

    def _keep_beating(self) -> None:
        while True:
            sleep(_BEAT_SECONDS)
            self._beat()

    def worked_since(self, started: float) -> float:
        """Return the seconds worked since `started`, which is a reading of `time.monotonic`."""
        self.watch()
        now = self._beat()
        return now - started - sum(end - max(start, started) for start, end in self._pauses if end > started)


STOPWATCH = Stopwatch()
