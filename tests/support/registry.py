"""A mock of Confluent's schema registry, on loopback."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import avro.io
import avro.schema


def record_of(name="Reading", **types):
    return {"type": "record", "name": name, "fields": [{"name": field, "type": kind} for field, kind in types.items()]}


def framed(number, schema, datum):
    """Written by Apache's library, which shares no code with the one that reads it."""
    out = io.BytesIO()
    avro.io.DatumWriter(avro.schema.parse(json.dumps(schema))).write(datum, avro.io.BinaryEncoder(out))
    return b"\0" + number.to_bytes(4) + out.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        found = self.server.answers.get(self.path.partition("?")[0])
        self.answer(*((200, found) if found else (404, {"error_code": 40403, "message": "Schema not found"})))

    def do_POST(self):
        self.server.registered[self.path.partition("?")[0]] = body = json.loads(
            self.rfile.read(int(self.headers["Content-Length"]))
        )
        self.answer(200, body | {"id": 300})

    def answer(self, status, body):
        self.server.logins.append(login := self.headers["Authorization"])
        if self.server.failure:
            status, body = self.server.failure, {"error_code": self.server.failure, "message": f"no, {login}"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers, self.registered, self.logins, self.failure = {}, {}, [], None

    def hold(self, number, schema, **more):
        self.answers[f"/schemas/ids/{number}"] = {"schema": json.dumps(schema), **more}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
