"""Passes a request on to the other workers of the group."""

import asyncio
from collections.abc import Callable

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from streamdbn.worker.web.access import Access

PEER_SECONDS = 5
PEER_HEADER = "X-Streamdbn-Worker"  # marks a request that one worker passes to another, and names the other


def json_response(body: object, status: int = 200) -> web.Response:
    data = body if isinstance(body, bytes) else msgspec.json.encode(body)
    headers = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
    return web.Response(body=data, status=status, content_type="application/json", headers=headers)


class Peers:
    """The other workers, by the URLs that they gave the group. Each URL's last part is that worker's id."""

    def __init__(self, session: aiohttp.ClientSession, own: str, access: Access) -> None:
        self._session = session
        self._access = access
        self.own = own
        self.members: Callable[[], list[str]] = list  # there are none until the worker has joined its group

    async def ask(self, request: web.Request) -> dict[str, web.Response]:
        """By member. A key does not tell its partition, since producers hash in different ways, so all are asked."""
        others = [] if PEER_HEADER in request.headers else [each for each in self.members() if each != self.own]
        body = await request.read()
        answers = await asyncio.gather(*(self._ask_one(URL(member), request, body) for member in others))
        return dict(zip(others, answers, strict=True))

    async def _ask_one(self, member: URL, request: web.Request, body: bytes) -> web.Response:
        target = URL(str(member.origin()) + request.rel_url.raw_path_qs, encoded=True)
        headers = {PEER_HEADER: member.name} | self._access.headers_for(member.name)
        try:
            async with self._session.request(
                request.method, target, data=body, headers=headers, allow_redirects=False
            ) as response:
                return json_response(await response.read(), response.status)
        except (aiohttp.ClientError, TimeoutError):
            return json_response({}, 503)
