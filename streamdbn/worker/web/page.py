"""Serves the fleet page's own files."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_files(router: web.UrlDispatcher) -> None:
    for file in files("streamdbn.worker.web").joinpath("static").iterdir():
        if kind := _TYPES.get(PurePath(file.name).suffix):

            async def serve(request: web.Request, body: bytes = file.read_bytes(), kind: str = kind) -> web.Response:
                return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)

            router.add_get("/" if file.name == "index.html" else f"/static/{file.name}", serve)
