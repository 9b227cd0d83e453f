"""Where fetched programs and guest images are kept: outside the checkout, between runs."""

import os
from pathlib import Path

_HOME = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
CACHE = Path(os.environ.get("MPSD_TEST_CACHE") or Path(_HOME, "mpsd")).absolute()
