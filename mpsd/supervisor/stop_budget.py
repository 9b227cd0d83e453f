"""How a stop divides its time. Each step gets a part of what the step above it was given.

With the default of 20 s: clients have 10 s to finish, the daemons 5 s more to go, and the compute
modes the rest.
"""

import math
from typing import NamedTuple

END_GRACE_S = 4.0  # for a daemon, or a server, between being asked to end and SIGKILL


class Part(NamedTuple):
    fraction: float
    least_s: float = -math.inf
    most_s: float = math.inf

    def of(self, seconds: float) -> float:
        return min(max(seconds * self.fraction, self.least_s), self.most_s)


# Of --stop-timeout.
DAEMONS = Part(3 / 4)
COMPUTE_MODES = Part(1, least_s=2.0)  # of what is left; late is better than left exclusive
# Of DAEMONS.
SURVEY = Part(1 / 3)  # only for a daemon that does not name its GPUs
CLIENTS = Part(2 / 3)
# Of what is left then, or of AFTER_DRAIN_S.
AFTER_DRAIN_S = 4 * END_GRACE_S
TERMINATE_CLIENTS = Part(1 / 4)
END_DAEMON = Part(1 / 2, most_s=END_GRACE_S)
END_SERVERS = Part(1 / 4, most_s=END_GRACE_S)
# Of END_DAEMON.
QUIT = Part(3 / 4)
QUIT_SERVERS = Part(1 / 2)  # the N of `quit -t N`
KILL = Part(1 / 4, least_s=0.5)
