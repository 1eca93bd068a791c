"""Who may read the fleet.

The token never leaves this module. A worker calls another with a pass that it derives from the token and the other's
id, and that no third worker takes. So whatever has taken over a member's address learns nothing that it can use.
"""

import hmac
import os
import re

from streamdbn.config.http import Http, is_loopback
from streamdbn.errors import ConfigError, shown

# Wrong guesses are not slowed down, so a token must be too long to guess.
_SHORTEST, _LONGEST = 16, 1024
_HOW = "such as the output of `openssl rand -hex 16`"


class Access:
    """Owns the token, and judges requests by it. With no token, which only loopback allows, it admits them all."""

    def __init__(self, settings: Http) -> None:
        self._token = _read_token(settings)

    def admits(self, authorization: str, worker_id: str | None = None) -> bool:
        """Takes the request's header. If another worker sent the request, `worker_id` is this one's own."""
        if not self._token:
            return True
        scheme, _, given = authorization.partition(" ")
        expected = self._token if worker_id is None else self._pass_for(worker_id)
        matches = hmac.compare_digest(given.strip().encode(errors="replace"), expected.encode())
        return matches and scheme.lower() == "bearer"

    def headers_for(self, worker_id: str) -> dict[str, str]:
        """What lets a request into that worker."""
        return {"Authorization": f"Bearer {self._pass_for(worker_id)}"} if self._token else {}

    def _pass_for(self, worker_id: str) -> str:
        return hmac.new(self._token.encode(), f"streamdbn worker {worker_id}".encode(), "sha256").hexdigest()


def _read_token(settings: Http) -> str:
    """Empty if there is none. No error shows any part of it."""
    variable = settings.token_env
    # A secret that was made from a file often ends in a newline.
    token = os.environ.get(variable, "").strip()
    if not token:
        if reason := _why_needed(settings):
            raise ConfigError(
                f"{reason}, but {variable} is not set. Set it to one secret for all workers, {_HOW}. "
                "Clients then send it as `Authorization: Bearer`."
            )
    elif not re.fullmatch(f"[!-~]{{{_SHORTEST},{_LONGEST}}}", token):
        raise ConfigError(
            f"{variable} cannot serve as a token. Use {_SHORTEST} to {_LONGEST:,} ASCII characters with no space, "
            f"{_HOW}."
        )
    return token


def _why_needed(settings: Http) -> str | None:
    if not is_loopback(settings.host):
        return f"http.host: on {shown(settings.host)} other hosts could read the fleet, so a token is needed"
    # Such a name reaches a loopback port only through a proxy or a tunnel, which lets others in too.
    if settings.advertise and not is_loopback(settings.advertise):
        return f"http.advertise: as {shown(settings.advertise)} other hosts could read the fleet, so a token is needed"
    if "token_env" in settings.model_fields_set:
        return "http.token_env: the config asks for a token"
    return None
