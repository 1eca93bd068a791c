"""An OIDC token endpoint on loopback, with the key set that a validator needs. It signs with `openssl`."""

import base64
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

CLIENT, SECRET = "fleet", "s3cret: +/&"
AUDIENCE, ISSUER = "kafka", "streamdbn-tests"


def _encoded(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=")


def _openssl(*arguments, data=None):
    return subprocess.run(["openssl", *arguments], input=data, check=True, capture_output=True).stdout


class TokenEndpoint(ThreadingHTTPServer):
    """`forms` has each request for a token, and `issued` each token. Set `status` to make it fail."""

    def __init__(self, directory, lifetime=3600):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.keys_url = f"http://127.0.0.1:{self.server_port}/keys"
        self.lifetime = lifetime
        self.status = 200
        self.forms = []
        self.issued = []
        self._key = directory / "signing.pem"
        _openssl("genrsa", "-out", self._key, "2048")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def keys(self):
        modulus = bytes.fromhex(_openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().partition("=")[2])
        key = {"kty": "RSA", "kid": "only", "alg": "RS256", "n": _encoded(modulus).decode(), "e": "AQAB"}
        return {"keys": [key]}

    def issue(self, audience=AUDIENCE):
        now = int(time.time())
        claims = {"sub": CLIENT, "aud": audience, "iss": ISSUER, "iat": now, "exp": now + self.lifetime + 1}
        signed = _encoded({"alg": "RS256", "kid": "only"}) + b"." + _encoded(claims | {"jti": str(len(self.issued))})
        signature = _openssl("dgst", "-sha256", "-sign", self._key, data=signed)
        self.issued.append((signed + b"." + _encoded(signature)).decode())
        return self.issued[-1]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, self.server.keys())

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.forms.append(form)
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        if self.server.status != 200:
            self._answer(self.server.status, {})
        elif list(map(unquote_plus, login.split(":"))) != [CLIENT, SECRET]:
            self._answer(401, {"error": "invalid_client"})
        else:
            token = self.server.issue(form.get("audience", AUDIENCE))
            self._answer(200, {"access_token": token, "token_type": "Bearer", "expires_in": self.server.lifetime})

    def _answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 302:
            self.send_header("Location", self.server.keys_url)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
