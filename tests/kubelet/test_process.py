import subprocess
import sys

NOISY = """
import anyio, logging, os
from mpsd.kubelet import process
process._FLUSH_S = 0.05
async def server():
    for number in range(800):
        logging.warning("%d %s", number, "x" * 100)
    print(flush=True)
    await anyio.sleep(30)
    os._exit(1)
process.run(server, "text")
"""


def test_the_log_catches_up_once_its_reader_does():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", NOISY], **pipes) as server:
        server.stdout.readline()
        assert any(b" 799 x" in line for line in server.stderr)
        server.terminate()
        assert server.wait() == 0
