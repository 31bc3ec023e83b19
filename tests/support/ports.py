"""Ports for servers that must be told theirs before they start."""

import random
import socket
from contextlib import suppress

# Below the range from which the system numbers outgoing connections, which could take a port at any moment.
PORTS = range(20_000, 32_768)


def free_port():
    """No other call gets it while this process lives, whichever process makes that call."""
    for port in random.SystemRandom().sample(PORTS, 200):
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            claim.detach()  # The UDP port stays bound as the claim, and does not hinder TCP.
            return port
    raise OSError(f"no port is free in {PORTS}")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
