"""Refuses every use of the network from Python, and says so. The launcher's hook must run it."""

import sys


def refuse(event, arguments):
    is_remote = event == "socket.connect" and not isinstance(arguments[1], str)
    if is_remote or event == "socket.getaddrinfo":
        print(f"REFUSED {event} {arguments}", file=sys.stderr)
        raise OSError("this test is offline")


sys.addaudithook(refuse)
print("OFFLINE", file=sys.stderr)
