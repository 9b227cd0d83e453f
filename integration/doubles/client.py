"""A CUDA job, as the stand-in daemon sees one: client.py PIPE_DIR [UID].

Prints what it is told, a line each, and `lost` if its server hangs up. Like a real one it lives on
after that, until stdin closes. Other input makes it use a bad pointer.
"""

import os
import select
import signal
import socket
import sys

if len(sys.argv) > 2:
    os.setuid(int(sys.argv[2]))
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect(f"{sys.argv[1]}/control")
connection.send(b"CLIENT")
watched = [sys.stdin, connection]

# SIGTERM waits its turn, so that what the server said before it is printed.
if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
    signalled, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGTERM, lambda *_: None)
    watched.append(signalled)

while True:
    ready = select.select(watched, [], [])[0]
    if sys.stdin in ready:
        if not os.read(0, 4096):
            break
        connection.send(b"fault")
    elif connection in ready:
        message = connection.recv(4096)
        os.write(1, (message or b"lost") + b"\n")
        if not message:
            watched.remove(connection)
    else:
        watched.remove(signalled)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
