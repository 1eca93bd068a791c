"""A mock of Confluent's schema registry, on loopback."""

import base64
import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

import avro.io
import avro.schema

NO_SCHEMA = (404, {"error_code": 40403, "message": "Schema not found"})
NO_SUBJECT = (404, {"error_code": 40401, "message": "Subject not found"})
NO_PATH = (404, {"error_code": 404, "message": "HTTP 404 Not Found"})
FORBIDDEN = (403, {"error_code": 40301, "message": "Forbidden"})
FIRST_REGISTERED = 300


def record_of(name="Reading", **types):
    return {"type": "record", "name": name, "fields": [{"name": field, "type": kind} for field, kind in types.items()]}


def framed(number, schema, datum):
    """Written by Apache's library, which shares no code with the one that reads it."""
    out = io.BytesIO()
    avro.io.DatumWriter(avro.schema.parse(json.dumps(schema))).write(datum, avro.io.BinaryEncoder(out))
    return b"\0" + number.to_bytes(4) + out.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.answer(*self.server.get(path, dict(parse_qsl(query.lower()))))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(*self.server.post(self.path.partition("?")[0], body))

    def answer(self, status, body):
        self.server.requests.append((self.path.partition("?")[0], self.headers))
        self.server.awake.wait()
        if self.server.failure:
            status = self.server.failure
            body = {"error_code": status, "message": f"no, {self.headers['Authorization']}"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Registry(ThreadingHTTPServer):
    """Producers' serializers can register with it. Its attributes make it fail as real registries do."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas = {}  # by id
        self.subjects = {}  # the id of each version
        self.registered = {}  # the last body that was posted to each path
        self.requests = []  # the path and headers of each
        self.failure = None  # a status for every answer
        self.awake = threading.Event()  # answers wait for it
        self.awake.set()
        self.soft_deleted = set()  # subjects
        self.unreadable = set()  # subjects. Their schemas are "not found", as on Karapace
        self.refusal_to_register = None  # a status and a body
        self.has_guids = True
        self.serializes = True  # whether it heeds format=serialized

    @property
    def logins(self):
        return [headers["Authorization"] for _, headers in self.requests]

    def hold(self, number, schema, subject=None, **more):
        text = schema if more.get("schemaType") == "PROTOBUF" else json.dumps(schema)
        self.schemas[number] = {"schema": text, "id": number, "guid": str(uuid.UUID(int=number << 64)), **more}
        if subject:
            self.subjects.setdefault(subject, []).append(number)

    def hold_descriptor(self, number, file, **more):
        self.hold(number, base64.b64encode(file.SerializeToString()).decode(), schemaType="PROTOBUF", **more)

    def get(self, path, query):
        match list(map(unquote, path.split("/")[1:])):
            case ["schemas", "ids", number] if int(number) < 2**31:
                hidden = any(int(number) in self.subjects.get(subject, []) for subject in self.unreadable)
                return NO_SCHEMA if hidden else self._formatted(self.schemas.get(int(number)), query)
            case ["schemas", "guids", guid] if self.has_guids:
                return self._formatted(self.schemas.get(uuid.UUID(guid).int >> 64), query)
            case ["subjects"]:
                return 200, sorted(self.subjects.keys() - self.unreadable - self.soft_deleted)
            case ["subjects", subject, "versions", *version]:
                if subject in self.unreadable:
                    return FORBIDDEN
                if subject not in self.subjects or (subject in self.soft_deleted and query.get("deleted") != "true"):
                    return NO_SUBJECT
                if not version:
                    return 200, list(range(1, len(self.subjects[subject]) + 1))
                return self._formatted(self._version(subject, int(version[0])), query)
        return NO_PATH

    def _version(self, subject, version):
        return self.schemas[self.subjects[subject][version - 1]] | {"subject": subject, "version": version}

    def _formatted(self, schema, query):
        if schema is None:
            return NO_SCHEMA
        if schema.get("schemaType") != "PROTOBUF":
            return (500, {"error_code": 500, "message": "Format not supported"}) if "format" in query else (200, schema)
        if self.serializes and query.get("format") == "serialized":
            return 200, schema
        return 200, schema | {"schema": 'syntax = "proto3"; message InTextForm {}'}

    def post(self, path, body):
        _, _, subject, *registering = map(unquote, path.split("/"))
        if registering and self.refusal_to_register:
            return self.refusal_to_register
        for version, number in enumerate(self.subjects.get(subject, []), 1):
            if self.schemas[number]["schema"] == body["schema"]:
                return 200, self._version(subject, version)
        if not registering:
            return NO_SCHEMA if subject in self.subjects else NO_SUBJECT
        self.registered[path] = body
        number = max([FIRST_REGISTERED - 1, *self.schemas]) + 1
        self.hold(number, None, subject)
        self.schemas[number] |= body
        return 200, self._version(subject, len(self.subjects[subject]))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.awake.set()
        self.shutdown()
        self.server_close()
