"""A CUDA job, as the stand-in daemon sees one: client.py PIPE_DIR [UID].

Prints what it is told, a line each, and `lost` if its server hangs up. Runs until stdin closes.
"""

import os
import select
import socket
import sys

if len(sys.argv) > 2:
    os.setuid(int(sys.argv[2]))
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect(f"{sys.argv[1]}/control")
connection.send(b"CLIENT")
watched = [sys.stdin, connection]
while sys.stdin not in select.select(watched, [], [])[0]:
    message = connection.recv(4096)
    os.write(1, (message or b"lost") + b"\n")
    if not message:
        watched.remove(connection)
