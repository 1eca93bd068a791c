"""Answers the page's request for a ranking of the whole fleet, from each worker's own."""

import asyncio
import zlib

import msgspec
from aiohttp import web
from yarl import URL

from streamdbn.errors import EvidenceError, shown
from streamdbn.fleet.layout import Layout
from streamdbn.fleet.ranking import Choice, Ranking, merge
from streamdbn.worker.web.overview import Overview, Share
from streamdbn.worker.web.peers import PEER_HEADER, Peers, json_response

MOST_RANKED = 1000
_PAGE = 25
_MOST_HELD = 100


class _Part(msgspec.Struct):
    """One worker's answer."""

    layout: int  # a checksum
    share: Share


async def rank_fleet(request: web.Request, overview: Overview, peers: Peers, partitions: int) -> web.Response:
    """Each worker gives its own first `start + count` entities, among which the fleet's must be."""
    layout = (await overview.roster()).layout
    start = _read_number(request, "start", 0, MOST_RANKED - 1)
    choice, ignored = _read_choice(request, layout, start)
    if request.method == "POST":
        choice.held = _read_names(await request.read())
    share, answers = await asyncio.gather(overview.rank(choice), peers.ask(request))
    own = _Part(zlib.crc32(msgspec.json.encode(layout)), share)
    if PEER_HEADER in request.headers:
        return json_response(own)
    shares = {peers.own: share} | {member: _read_share(answer, own) for member, answer in answers.items()}
    whole = merge([shares[member].ranking for member in sorted(shares)])
    if choice.held is None:
        whole.rows = whole.rows[start : choice.count]
    about = {
        "layout": layout,
        "by": choice.by,
        "filter": choice.firing,
        "workers": len(shares),
        "problems": _problems(shares, partitions),
        "ignored": ignored,
        "most": MOST_RANKED,
    }
    return json_response(msgspec.structs.asdict(whole) | about)


def _problems(shares: dict[str, Share], partitions: int) -> list[str]:
    """Why entities may be missing. If there is no reason, the counts are those of the whole fleet."""
    problems = [f"The worker at {URL(member).authority} {own.problem}" for member, own in shares.items() if own.problem]
    unserved = partitions - len({partition for own in shares.values() for partition in own.partitions})
    if unserved > 0 and not problems:
        return [f"No worker has yet taken up {unserved:,} of the {partitions:,} partitions, so entities are missing."]
    return problems


def _read_share(answer: web.Response, own: _Part) -> Share:
    problem = "cannot be reached, so its entities are missing."
    if answer.status == 401:
        problem = "has another token, so its entities are missing. Give all workers the same one."
    if answer.status in (200, 400, 404, 405):
        problem = "runs another config or release, so its entities are missing."
    if answer.status == 200 and isinstance(answer.body, bytes):
        try:
            if (part := msgspec.json.decode(answer.body, type=_Part)).layout == own.layout:
                return part.share
        except msgspec.DecodeError:
            pass
    nothing = Ranking(rows=[], entities=0, matching=0, firing=[0] * len(own.share.ranking.firing), hidden=0)
    return Share(nothing, partitions=[], problem=problem)


def _read_choice(request: web.Request, layout: Layout, start: int) -> tuple[Choice, list[str]]:
    """Also says what it ignored: an address may be older than the config."""
    ignored = []
    choice = Choice(
        by=layout.risk,
        count=min(start + _read_number(request, "count", _PAGE, MOST_RANKED), MOST_RANKED),
        reverse=bool(_read_number(request, "reverse", 0, 1)),
        search=request.query.get("search", ""),
    )
    labels = [measure.label for measure in layout.measures]
    if (label := request.query.get("by", labels[layout.risk])) in labels:
        choice.by = labels.index(label)
    else:
        ignored.append(f"This config has no {shown(label)} to rank by, so the ranking is by {labels[layout.risk]}.")
    alerts = [rule.name for rule in layout.alerts]
    if (alert := request.query.get("firing")) in alerts:
        choice.firing = alerts.index(alert)
    elif alert is not None:
        ignored.append(f"This config has no alert called {shown(alert)}, so the list is not limited to it.")
    return choice, ignored


def _read_number(request: web.Request, key: str, default: int, most: int) -> int:
    if (text := request.query.get(key)) is None:
        return default
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= most):
        raise EvidenceError(f"`{key}` cannot be {shown(text)}. Give a whole number from 0 to {most:,}.")
    return int(text)


def _read_names(body: bytes) -> list[str]:
    try:
        names = msgspec.json.decode(body, type=list[str])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EvidenceError(f"The entities cannot be read: {error}. Send a list of names.") from None
    if len(names) > _MOST_HELD:
        raise EvidenceError(f"The request names {len(names):,} entities. Ask for at most {_MOST_HELD} at a time.")
    return names
