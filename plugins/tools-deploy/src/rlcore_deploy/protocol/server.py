"""The HTTP side, on aiohttp in a thread of its own. Requests that arrive together make a batch."""

import asyncio
import json
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from aiohttp import web
from gymnasium import Space, spaces

from rlcore.api import leaves_of
from rlcore_deploy.protocol import openapi
from rlcore_deploy.protocol.access import BACKLOG, Access
from rlcore_deploy.protocol.messages import Message, Refusal, read_message
from rlcore_deploy.protocol.spaces import write_space

BODY_BYTES, BYTES_PER_NUMBER = 1 << 20, 32
"""A body may have the first, and the second for each number of an observation."""
MAX_WAITING, BODY_TIMEOUT_S = 10_000, 30.0
_JSON, _CLOSING_S = "application/json", 0.5
_HEADERS = {"Content-Type": _JSON}
_STOPPING = Refusal(503, "The server is stopping. Send the request again once it is back.")
FAILED = Refusal(500, "The server failed on this request. Its own output says why.")

_unheard = logging.Logger("aiohttp", logging.CRITICAL + 1)
"""aiohttp would log a malformed header as it came, and that may be the token's."""


class Batch:
    """Messages whose clients wait."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.futures: list[asyncio.Future[None]] = []


def _refused(refusal: Refusal) -> web.Response:
    challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    return web.Response(body=refusal.body, status=refusal.status, headers=_HEADERS | challenge)


class Server:
    """It has its port from when it is made, and answers from `start` until `close`.

    `take` is called on the server's thread with each batch. Whoever has answered that calls
    `release`, on any thread.
    """

    def __init__(
        self,
        access: Access,
        pair: tuple[Space[Any], Space[Any]],
        take: Callable[[Batch], None],
        health: Callable[[], Mapping[str, Any]],
    ) -> None:
        self._access, self._take, self._health = access, take, health
        leaves = leaves_of(pair[0], (spaces.Dict, spaces.Tuple))
        numbers = sum(math.prod(leaf.shape or ()) for _, leaf in leaves)
        self._largest = BODY_BYTES + BYTES_PER_NUMBER * numbers
        described = openapi.document(*pair, access.has_token)
        written = {"observation_space": write_space(pair[0]), "action_space": write_space(pair[1])}
        self._pages = {
            "/spaces": (json.dumps(written), _JSON),
            "/openapi.json": (json.dumps(described), _JSON),
            "/docs": (openapi.page(described), "text/html"),
        }
        self._filling: Batch | None = None
        self._taken: set[Batch] = set()
        self._waiting, self._is_closing = 0, False
        self._socket = access.listen()
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, name="http", daemon=True)

    def start(self) -> None:
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self.loop).result()

    async def _start(self) -> None:
        application = web.Application(client_max_size=self._largest)
        application.router.add_post("/act", self._act, expect_handler=self._expect)
        application.router.add_route("*", "/{path:.*}", self._other)
        options: dict[str, Any] = {"access_log": None, "logger": _unheard, "auto_decompress": False}
        self._runner = web.AppRunner(application, shutdown_timeout=_CLOSING_S, **options)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=BACKLOG).start()

    def _check(self, request: web.Request) -> None:
        headers = request.headers
        self._access.check(headers)
        # A page may send the other types without asking first.
        kind = headers.get("Content-Type", "")
        if kind != _JSON and kind.partition(";")[0].strip().lower() != _JSON:
            raise Refusal(415, f"The Content-Type must be {_JSON}, not {kind!r:.80}.")
        if int(headers.get("Content-Length", 0)) > self._largest:
            raise self._too_large()

    def _too_large(self) -> Refusal:
        return Refusal(413, f"The body is over the limit of {self._largest:,} bytes.")

    async def _expect(self, request: web.Request) -> web.Response | None:
        """A client that asks first is refused before it sends its body."""
        try:
            self._check(request)
        except Refusal as refusal:
            answer = _refused(refusal)
            answer.force_close()
            return answer
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
        return None

    async def _rest_of(self, request: web.Request) -> bytes:
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise self._too_large() from None
        except web.RequestPayloadError:
            raise Refusal(400, "The body is cut off, or its chunks are malformed.") from None
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_TIMEOUT_S:g} s.") from None

    async def _act(self, request: web.Request) -> web.Response:
        try:
            self._check(request)
            content = request.content
            body = content.read_nowait() if content.is_eof() else await self._rest_of(request)
            if len(body) > self._largest:
                raise self._too_large()
            message = read_message(body)
            if self._is_closing:
                return _refused(_STOPPING)
            if self._waiting >= MAX_WAITING:
                raise Refusal(429, f"{MAX_WAITING:,} requests wait already, which is the limit.")
        except Refusal as refusal:
            return _refused(refusal)
        if (batch := self._filling) is None:
            batch = self._filling = Batch()
            self._taken.add(batch)
            # After the handlers of all sockets that were ready with this one, and with no wait.
            self.loop.call_soon(self._hand_over)
        self._waiting += 1
        batch.messages.append(message)
        batch.futures.append(answered := self.loop.create_future())
        await answered
        if not message.reply:
            return _refused(_STOPPING if self._is_closing else FAILED)
        return web.Response(body=message.reply, status=message.status, headers=_HEADERS)

    def _hand_over(self) -> None:
        batch, self._filling = self._filling, None
        if batch in self._taken:
            assert batch is not None
            self._take(batch)

    def release(self, batch: Batch) -> None:
        """Send its replies. A message that has none gets an error."""
        if threading.current_thread() is not self._thread:
            self.loop.call_soon_threadsafe(self.release, batch)
        elif batch in self._taken:
            self._taken.remove(batch)
            self._waiting -= len(batch.futures)
            for future in batch.futures:
                if not future.done():
                    future.set_result(None)

    async def _other(self, request: web.Request) -> web.Response:
        path = request.path
        try:
            self._access.check(request.headers)
            if path not in (*self._pages, "/health", "/act"):
                there = f"POST /act, and GET {', '.join(self._pages)} and /health"
                raise Refusal(404, f"There is no such path, only {there}.")
            allowed = ["POST"] if path == "/act" else ["GET", "HEAD"]
            if request.method not in allowed:
                answer = _refused(Refusal(405, f"{path} takes {allowed[0]}."))
                answer.headers["Allow"] = ", ".join(allowed)
                return answer
        except Refusal as refusal:
            return _refused(refusal)
        if path == "/health":
            return web.json_response({"status": "ok", **self._health()})
        text, kind = self._pages[path]
        return web.Response(text=text, content_type=kind)

    async def _stop(self) -> None:
        self._is_closing = True
        for batch in list(self._taken):
            self.release(batch)
        await self._runner.cleanup()
        left: list[Awaitable[Any]] = []
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
            left.append(task)
        await asyncio.gather(*left, return_exceptions=True)

    def close(self) -> None:
        """Clients that wait are told to come back. Afterwards `take` is not called."""
        if not self.loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._stop(), self.loop).result()
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            self.loop.close()
