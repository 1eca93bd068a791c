"""The fleet page: its files, and the ranking of the whole fleet that it asks for."""

import asyncio
import zlib
from importlib.resources import files
from pathlib import PurePath

import msgspec
from aiohttp import web
from yarl import URL

from streamdbn.errors import EvidenceError, shown
from streamdbn.fleet.layout import Layout
from streamdbn.fleet.ranking import Choice, Ranking, merge
from streamdbn.worker.partitions import Partitions
from streamdbn.worker.web.overview import Overview
from streamdbn.worker.web.peers import PEER_HEADER, Peers, json_response

MOST_RANKED = 1000
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class _Part(msgspec.Struct):
    """One worker's answer."""

    layout: int  # a checksum
    ranking: Ranking
    problem: str


def add_files(router: web.UrlDispatcher) -> None:
    for file in files("streamdbn.worker.web").joinpath("static").iterdir():
        if kind := _TYPES.get(PurePath(file.name).suffix):

            async def serve(request: web.Request, body: bytes = file.read_bytes(), kind: str = kind) -> web.Response:
                return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)

            router.add_get("/" if file.name == "index.html" else f"/static/{file.name}", serve)


async def rank_fleet(request: web.Request, overview: Overview, partitions: Partitions, peers: Peers) -> web.Response:
    """Each worker gives its own first `start + count` entities, among which the fleet's must be."""
    layout = (await overview.history()).layout
    start, choice = _read_choice(request, layout)
    ranking, answers = await asyncio.gather(overview.rank(choice), peers.ask(request))
    own = _Part(zlib.crc32(msgspec.json.encode(layout)), ranking, _problem(overview, partitions))
    if PEER_HEADER in request.headers:
        return json_response(own)
    parts = {peers.own: own} | {member: _read_part(answer, own) for member, answer in answers.items()}
    whole = merge([parts[member].ranking for member in sorted(parts)])
    whole.rows = whole.rows[start : choice.count]
    problems = [f"The worker at {URL(member).authority} {p.problem}" for member, p in parts.items() if p.problem]
    about = {"layout": layout, "by": choice.by, "workers": len(parts), "problems": problems, "most": MOST_RANKED}
    return json_response(msgspec.structs.asdict(whole) | about)


def _problem(overview: Overview, partitions: Partitions) -> str:
    if not partitions.ready:
        return "is recovering or has lost Kafka, so its entities may be missing or out of date."
    if overview.damage:
        return f"cannot read some of its entities. {overview.damage}"
    return "" if overview.complete else "is still reading its stored entities, so some are missing."


def _read_part(answer: web.Response, own: _Part) -> _Part:
    problem = "cannot be reached, so its entities are missing."
    if answer.status == 401:
        problem = "has another token, so its entities are missing. Give all workers the same one."
    if answer.status in (200, 400, 404):
        problem = "runs another config or release, so its entities are missing."
    if answer.status == 200 and isinstance(answer.body, bytes):
        try:
            if (part := msgspec.json.decode(answer.body, type=_Part)).layout == own.layout:
                return part
        except msgspec.DecodeError:
            pass
    return _Part(own.layout, Ranking([], 0, 0, [0] * len(own.ranking.firing)), problem)


def _read_choice(request: web.Request, layout: Layout) -> tuple[int, Choice]:
    def number(key: str, default: int, end: int) -> int:
        text = request.query.get(key)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) < end):
            remedy = f"Give a whole number from 0 to {end - 1:,}" if end else "The config has none, so leave it out"
            raise EvidenceError(f"`{key}` cannot be {shown(text)}. {remedy}.")
        return default if text is None else int(text)

    start = number("start", 0, MOST_RANKED)
    firing = number("firing", -1, len(layout.alerts))
    return start, Choice(
        number("by", layout.risk, len(layout.measures)),
        min(start + number("count", 25, MOST_RANKED + 1), MOST_RANKED),
        bool(number("reverse", 0, 2)),
        request.query.get("search", ""),
        None if firing < 0 else firing,
    )
