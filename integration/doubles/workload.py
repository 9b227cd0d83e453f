"""A command to compare. It has no GPU, so it reports what its daemon's thread limit would give.

A request takes as many milliseconds as that limit, and 200 without a daemon. With `memory` it is
listed by the NVML stand-in with 300 MiB, and stays until NVML has been asked since.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

limit = b""
# The daemon takes one front end at a time, and the other copies ask too.
while not limit and os.path.isdir(os.environ["CUDA_MPS_PIPE_DIRECTORY"]):
    limit = subprocess.run(
        [os.environ["MPSD_CONTROL_BINARY"]],
        input=b"get_default_active_thread_percentage\n",
        capture_output=True,
        check=False,
    ).stdout
if "memory" in sys.argv:
    nvml = Path(os.environ["FAKE_NVML_DIR"])
    with open(nvml / "gpu0/processes", "a") as listed:
        listed.write(f"{os.getpid()} 300 -1\n")
    surveys = (nvml / "calls").read_text().count("nvmlInit")
    while (nvml / "calls").read_text().count("nvmlInit") < surveys + 2:
        time.sleep(0.02)
print(f"mpsd-ms {float(limit or 200)}")
