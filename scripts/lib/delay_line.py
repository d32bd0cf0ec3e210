"""Passes Ethernet frames between two interfaces, late. Unlike netem, it needs no kernel module.

Usage: delay_line.py INTERFACE INTERFACE SECONDS
"""

import contextlib
import select
import socket
import sys
import time
from collections import deque

EVERY_PROTOCOL = 3
SOL_PACKET, PACKET_VNET_HDR = 263, 15
LARGEST_FRAME = 1 << 17
MOST_FRAMES_HELD = 4096


def tap(interface: str) -> socket.socket:
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    # Virtual links leave checksums and segmenting undone, and this header says so to the next one.
    end.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
    end.bind((interface, EVERY_PROTOCOL))
    return end


def relay(near: socket.socket, far: socket.socket, delay: float) -> None:
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    while True:
        patience = max(held[0][0] - time.monotonic(), 0) if held else None
        for source in select.select([near, far], [], [], patience)[0]:
            frame = source.recv(LARGEST_FRAME)
            if len(held) < MOST_FRAMES_HELD:
                held.append((time.monotonic() + delay, far if source is near else near, frame))
        while held and held[0][0] <= time.monotonic():
            _, target, frame = held.popleft()
            with contextlib.suppress(OSError):  # A link may lose frames.
                target.send(frame)


if __name__ == "__main__":
    ends = tap(sys.argv[1]), tap(sys.argv[2])
    print("ready", flush=True)
    relay(*ends, float(sys.argv[3]))
