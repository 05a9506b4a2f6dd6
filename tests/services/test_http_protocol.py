import asyncio
import socket

import pytest

from app.platform.http_protocol import JoiningTransport

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"


@pytest.mark.parametrize("then", ["a body", "a wait", "a close"])
def test_a_head_is_held_back_only_until_the_next_thing_happens(then):
    async def answer(ours, theirs):
        loop = asyncio.get_running_loop()
        plain, _ = await loop.create_connection(asyncio.Protocol, sock=ours)
        transport = JoiningTransport(plain, loop)
        transport.write(HEAD)
        with pytest.raises(BlockingIOError):
            theirs.recv(100)
        if then == "a body":
            transport.write(b"body")
        elif then == "a wait":
            await asyncio.sleep(0)
        else:
            transport.close()
        arrived = theirs.recv(100)
        transport.close()
        return arrived

    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.setblocking(False)
        assert asyncio.run(answer(ours, theirs)) == HEAD + b"body" * (then == "a body")
