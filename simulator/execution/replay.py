"""Running a computation once, and replaying it after that.

A computation that a rank enters with no transfer pending, and whose own transfers end inside it
and meet no other role, cannot be disturbed. Only the host can still change its course, if the
launches fall behind. That is told by the lead: how far the GPU's clock is ahead of the host's.
So a loop over a thousand like layers costs little more to simulate than one layer.
"""

import math
from dataclasses import dataclass

from simulator.execution.timeline import Frame

_DIGITS = 6


@dataclass(frozen=True, slots=True)
class Recording:
    frame: Frame
    lead_us: float
    # The least lead at any launch; negative if the GPU had to wait for the host.
    slack_us: float
    host_us: float

    @property
    def gain_us(self) -> float:
        """What each run adds to the lead."""
        return self.frame.duration_us - self.host_us

    def repeats(self, lead_us: float, wanted: int) -> int:
        """How many runs in a row, up to `wanted`, go exactly as recorded."""
        if self.slack_us < 0:
            return 1 if round(self.gain_us, _DIGITS) else wanted
        slack_us = self.slack_us + lead_us - self.lead_us
        if slack_us < 0:
            return 0
        if self.gain_us >= 0 or slack_us == math.inf:
            return wanted
        return min(wanted, 1 + int(slack_us / -self.gain_us))


class Recordings:
    """The recordings of one computation at one speed."""

    def __init__(self) -> None:
        self._unhindered: Recording | None = None
        self._by_lead: dict[float, Recording] = {}

    def add(self, recording: Recording) -> None:
        if recording.slack_us >= 0:
            self._unhindered = recording
        else:
            self._by_lead[round(recording.lead_us, _DIGITS)] = recording

    def find(self, lead_us: float) -> Recording | None:
        if self._unhindered and self._unhindered.repeats(lead_us, 1):
            return self._unhindered
        return self._by_lead.get(round(lead_us, _DIGITS))
