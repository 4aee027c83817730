"""Length-prefixed JSON over a Unix socket. File descriptors travel inwards only."""

import socket
from collections.abc import Sequence

from pydantic import ValidationError

from stepjudge.protocol.messages import COMMANDS, REPLIES, Command, Message, Reply

SOCKET_NAME = "judge.sock"
MAX_REPLY_BYTES = 4 << 20
_PREFIX = 4
_MAX_DESCRIPTORS = 64


class Garbled(Exception):
    """Bytes from a sandbox that are not a reply."""


def send(sock: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    body = message.model_dump_json().encode()
    prefix = len(body).to_bytes(_PREFIX)
    if descriptors:
        socket.send_fds(sock, [prefix], descriptors)
        sock.sendall(body)
    else:
        sock.sendall(prefix + body)


def receive_command(sock: socket.socket) -> tuple[Command, list[int]]:
    """Wait for the judge's next command. Raises EOFError once the judge has hung up."""
    prefix, descriptors, _, _ = socket.recv_fds(sock, _PREFIX, _MAX_DESCRIPTORS)
    prefix += _exactly(sock, _PREFIX - len(prefix))
    return COMMANDS.validate_json(_exactly(sock, int.from_bytes(prefix))), descriptors


def _exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (part := sock.recv(size - len(data))):
            raise EOFError
        data += part
    return data


class ReplyParser:
    """Turns a sandbox's bytes into replies. It never waits, and holds one bounded message."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[Reply]:
        self._pending += data
        replies = []
        while len(self._pending) >= _PREFIX:
            size = int.from_bytes(self._pending[:_PREFIX])
            if size > MAX_REPLY_BYTES:
                raise Garbled(f"a message of {size:,} bytes, over the limit of {MAX_REPLY_BYTES:,}")
            if len(self._pending) < _PREFIX + size:
                break
            replies.append(_parse(bytes(self._pending[_PREFIX : _PREFIX + size])))
            del self._pending[: _PREFIX + size]
        return replies


def _parse(body: bytes) -> Reply:
    try:
        return REPLIES.validate_json(body, strict=True)
    except ValidationError:
        raise Garbled("a malformed message") from None
