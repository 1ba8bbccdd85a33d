"""Posting a night's summary. The URL is a secret, so no message here repeats it or any part."""

import base64
import http.client
import json
import time
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from typing import Any, Self

from hsiscale.errors import InputError
from hsiscale.progress import log

VARIABLE = "HSISCALE_WEBHOOK"
_SECONDS_TO_ANSWER = 15
_PAUSES = (0, 1, 3)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the summary, and could hand the password to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, url: str, name: str) -> Self:
        try:
            parts = urllib.parse.urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError(f"{name} is not a URL. Give one that starts with https://.")
        headers = {"Content-Type": "application/json", "User-Agent": "hsiscale"}
        user, _, host = parts.netloc.rpartition("@")
        if user:
            secret = base64.b64encode(urllib.parse.unquote_to_bytes(user)).decode()
            headers["Authorization"] = f"Basic {secret}"
        return cls(parts._replace(netloc=host).geturl(), headers)

    def post(self, summary: dict[str, Any]) -> None:
        """A failure is logged and no more, since the night's work stands."""
        request = urllib.request.Request(self.url, json.dumps(summary).encode(), self.headers)
        for pause in _PAUSES:
            time.sleep(pause)
            try:
                urllib.request.build_opener(_NoRedirects).open(
                    request, timeout=_SECONDS_TO_ANSWER
                ).close()
            except urllib.error.HTTPError as error:
                cause = f"it answered {error.code}"
                error.close()
                if error.code < 500 and error.code != http.HTTPStatus.TOO_MANY_REQUESTS:
                    break
            except (OSError, ValueError, http.client.HTTPException) as error:
                cause = type(getattr(error, "reason", error)).__name__
            else:
                return
        log.warning("The webhook did not take the summary (%s). Check its URL.", cause)
