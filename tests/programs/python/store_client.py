"""A client of PyTorch's TCPStore in the current dialect, without PyTorch, which takes seconds to import."""

import os
import socket
import struct

VALIDATE, SET, COMPARE_SET, GET, ADD, CHECK, WAIT, NUM_KEYS, DELETE, APPEND = range(10)
MULTI_GET, MULTI_SET, CANCEL_WAIT, PING, QUEUE_PUSH, QUEUE_POP, QUEUE_LEN, LIST_KEYS, BARRIER = range(10, 19)
HELLO = struct.pack("=BI", VALIDATE, 0x3C85F7CE)
TIMEOUT = 60


def request(opcode, *arguments):
    """Numbers take 64 bits, and bytes get their length in front."""
    parts = [struct.pack("=q", it) if isinstance(it, int) else struct.pack("=Q", len(it)) + it for it in arguments]
    return b"".join([bytes([opcode]), *parts])


def master():
    return os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


class Client:
    def __init__(self, address=None, *, source=None, hello=HELLO):
        self.socket = socket.create_connection(address or master(), TIMEOUT, source and (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(hello)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, opcode, *arguments):
        self.socket.sendall(request(opcode, *arguments))
        return self

    def take(self, size):
        data = bytearray()
        while len(data) < size:
            if not (piece := self.socket.recv(min(size - len(data), 1 << 20))):
                raise ConnectionAbortedError("the store has closed the connection")
            data += piece
        return bytes(data)

    def number(self):
        return struct.unpack("=q", self.take(8))[0]

    def value(self):
        return self.take(self.number())

    def add(self, key, amount=1):
        return self.send(ADD, key, amount).number()

    def get(self, key):
        """Waits for the key."""
        assert self.send(WAIT, 1, key).take(1) == b"\0"
        return self.send(GET, key).value()

    def is_served(self):
        try:
            return self.send(NUM_KEYS).number() >= 0
        except ConnectionError:
            return False

    def wait_for_close(self):
        try:
            while self.socket.recv(1 << 20):
                pass
        except ConnectionResetError:
            pass
