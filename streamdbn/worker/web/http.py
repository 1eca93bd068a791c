"""The worker's HTTP port: health, metrics, each entity's current posterior and the page. None of it changes state."""

import contextlib
import errno
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from yarl import URL

from streamdbn import limits
from streamdbn.config.http import Http, is_loopback
from streamdbn.errors import ConfigError, EvidenceError, StateError, shown
from streamdbn.tracking.tracker import Tracker
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.hooks import BatchApp
from streamdbn.worker.partitions import Partitions
from streamdbn.worker.web.access import Access
from streamdbn.worker.web.fleet_ranking import rank_fleet
from streamdbn.worker.web.overview import Overview
from streamdbn.worker.web.page import add_files
from streamdbn.worker.web.peers import PEER_HEADER, PEER_SECONDS, Peers, json_response

DEFAULT_PORT = 8066
_STUCK_SECONDS = 60
_MOST_VARIABLES = 1000


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    variables: list[str] = []
    joint: list[str] = []
    given: dict[str, Any] = {}


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """aiohttp quotes a request that it cannot parse, and the token may be in the part that it quotes."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


class Server:
    """Owns the listening socket and its routes. It listens from the start, and serves the fleet once attached."""

    def __init__(self, settings: Http) -> None:
        self._settings = settings
        self._access = Access(settings)
        self._id = secrets.token_hex(8)
        self._beat: float | None = None
        self._has_been_ready = False
        self._partitions: Partitions | None = None

    def attach(
        self, context: Context, partitions: Partitions, app: BatchApp, table: Mapping[str, bytes], overview: Overview
    ) -> None:
        self._context = context
        self._partitions = partitions
        self._table = table
        self._overview = overview
        self._peers.members = lambda: app.members
        self._queries = context.processor.queries
        self.beat()

    def beat(self) -> None:
        self._beat = time.monotonic()
        self._check_ready()

    def _check_ready(self) -> bool:
        ready = bool(self._partitions and self._partitions.ready)
        self._has_been_ready |= ready
        return ready

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        logging.getLogger("aiohttp.server").addFilter(_is_safe_to_log)
        runner = web.AppRunner(self._application(), access_log=None, shutdown_timeout=1)
        listener = self._bind()
        host = self._settings.host
        port = listener.getsockname()[1]
        self.address = URL.build(
            scheme="http",
            host=self._settings.advertise or (socket.gethostname() if host in ("0.0.0.0", "::") else host),
            port=port,
        )
        self.member_url = str(self.address / self._id)
        await runner.setup()
        try:
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(PEER_SECONDS)) as session:
                self._peers = Peers(session, self.member_url, self._access)
                await web.SockSite(runner, listener).start()
                yield
        finally:
            await runner.cleanup()

    def _application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=limits.RECORD_BYTES)
        app.router.add_get("/live", self._live)
        app.router.add_get("/ready", self._ready)
        app.router.add_get("/serving", self._serving)
        app.router.add_get("/metrics", self._metrics)
        add_files(app.router)
        # Those above name no entity. Everything else needs the token, paths that do not exist included.
        self._open_routes = set(app.router.routes())
        app.router.add_get("/entities/{entity:[^/]+}", self._entity)
        app.router.add_post("/entities/{entity:[^/]+}/query", self._entity)
        app.router.add_get("/fleet", self._fleet)
        app.router.add_post("/fleet", self._fleet)
        app.router.add_get("/fleet/entity", self._entity_view)
        return app

    def _bind(self) -> socket.socket:
        """With no port configured, a second worker on the same host takes any free one."""
        host = self._settings.host
        port = self._settings.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
        except OSError as error:
            if port is None and error.errno == errno.EADDRINUSE:
                return socket.create_server((host, 0), family=family)
            raise ConfigError(
                f"http: cannot listen on {host}:{port or DEFAULT_PORT}: {error.strerror}. Choose another "
                "`http.port` or `http.host`."
            ) from None

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        # A web page can point its own host name at 127.0.0.1, and would then be allowed to read the answers.
        host = request.url.host or ""
        if is_loopback(self._settings.host) and not is_loopback(host) and host != self.address.host:
            return json_response(
                {"error": f"The host name {shown(host)} is not this worker's. Use localhost, or set `http.advertise`."},
                403,
            )
        addressee = request.headers.get(PEER_HEADER)
        if addressee not in (None, self._id):
            return json_response({"error": "This is another worker."}, 421)
        is_open = request.match_info.route in self._open_routes
        if not is_open and not self._access.admits(request.headers.get("Authorization", ""), addressee):
            refusal = json_response(
                {"error": "The token is missing or wrong. Send `Authorization: Bearer TOKEN`."}, 401
            )
            refusal.headers["WWW-Authenticate"] = 'Bearer realm="streamdbn"'
            return refusal
        return await handler(request)

    async def _live(self, request: web.Request) -> web.Response:
        live = self._beat is None or time.monotonic() < self._beat + _STUCK_SECONDS
        return json_response({"live": live}, 200 if live else 503)

    async def _ready(self, request: web.Request) -> web.Response:
        ready = self._check_ready()
        served = sorted(each.partition for each in self._partitions.shards) if self._partitions else []
        return json_response({"ready": ready, "partitions": served}, 200 if ready else 503)

    async def _serving(self, request: web.Request) -> web.Response:
        """For a load balancer. A rebalance makes all workers unready at once, which would leave it with none."""
        serving = self._check_ready() or self._has_been_ready
        return json_response({"serving": serving}, 200 if serving else 503)

    async def _metrics(self, request: web.Request) -> web.Response:
        text = generate_latest(self._context.metrics.registry) if self._partitions else b"streamdbn_ready 0\n"
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _entity(self, request: web.Request) -> web.Response:
        entity = request.match_info["entity"]
        body = await request.read()
        try:
            query = msgspec.json.decode(body, type=_Query) if request.method == "POST" else None
            if (answer := self._answer(entity, query)) is not None:
                return json_response(answer)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return json_response(
                {"error": f"The query cannot be read: {error}. Send an object with `variables`, `joint` or `given`."},
                400,
            )
        except EvidenceError as error:
            return json_response({"error": str(error)}, 400)
        return await self._ask_others(request, entity)

    async def _fleet(self, request: web.Request) -> web.Response:
        if self._partitions is None:
            return json_response({"error": "The worker is starting, or waiting for Kafka."}, 503)
        try:
            return await rank_fleet(request, self._overview, self._peers, self._context.manifest.partitions)
        except EvidenceError as error:
            return json_response({"error": str(error)}, 400)

    async def _entity_view(self, request: web.Request) -> web.Response:
        """The name is in the query, because a browser would resolve `..` in a path."""
        if (entity := request.query.get("name")) is None:
            return json_response({"error": "The request names no entity. Add `?name=`."}, 400)
        try:
            if self._partitions and (view := await self._overview.view_entity(entity)):
                return json_response(view)
        except StateError as error:
            return json_response({"error": str(error)}, 500)
        return await self._ask_others(request, entity)

    async def _ask_others(self, request: web.Request, entity: str) -> web.Response:
        answers = (await self._peers.ask(request)).values()
        if found := next((each for each in answers if each.status in (200, 400)), None):
            return found
        if self._partitions and self._partitions.ready and all(each.status == 404 for each in answers):
            return json_response({"error": f"The entity {shown(entity)} has no posterior. Check its name."}, 404)
        if any(each.status == 401 for each in answers):
            return json_response(
                {"error": "A worker that may hold this entity has another token. Give all workers the same one."}, 503
            )
        return json_response(
            {"error": "A worker that may hold this entity is recovering or cannot be reached. Try again."}, 503
        )

    def _answer(self, entity: str, query: _Query | None) -> object | None:
        if self._partitions is None or entity not in self._table:
            return None
        shard = self._partitions.shard_of(entity)
        assert shard
        tracker = shard.operator.tracker
        return self._queries.current(tracker, entity) if query is None else self._run(tracker, entity, query)

    def _run(self, tracker: Tracker, entity: str, query: _Query) -> dict[str, Any] | None:
        if len(query.variables) > _MOST_VARIABLES:
            raise EvidenceError(
                f"The query names {len(query.variables):,} variables. Ask for at most {_MOST_VARIABLES:,} at a time."
            )
        if (tree := self._queries.open(tracker, entity)) is None:
            return None
        if query.given:
            tree.observe(query.given)
        names = query.variables or (() if query.joint else tracker.compiled.config.published)
        answer: dict[str, Any] = {
            key: tree.record[key] for key in ("entity", "slice", "time", "approximate", "model") if key in tree.record
        }
        answer["posterior"] = {name: tree.posterior(name) for name in names}
        if joint := list(dict.fromkeys(query.joint)):
            answer["joint"] = [
                {"states": dict(zip(joint, states, strict=True)), "probability": p}
                for states, p in tree.joint(joint).items()
            ]
        return answer | {"messages_passed": tree.messages_passed}
