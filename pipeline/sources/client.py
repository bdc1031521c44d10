"""HTTP to GitHub: time-outs, bounded retries, rate limits, and a token that only the API host sees."""

import functools
import math
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Generic, TypeVar

import httpx
import tenacity

from pipeline.errors import SourceError, UsageError
from pipeline.sources.repository import TransientSourceError

API_URL = "https://api.github.com"
MAX_DOWNLOAD_BYTES = 256 * 2**20

# GitHub allows itself 10 s for a request.
DEFAULT_TIMEOUT_S = 20.0

_CONNECT_TIMEOUT_S = 5.0
_ATTEMPTS = 4
_ATTEMPTS_IN_SILENCE = 2
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 10.0
_SLOWEST_BYTES_PER_S = 4096
_MAX_REDIRECTS = 5
_UNSTATED_RATE_LIMIT_S = 60.0
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "User-Agent": "kernel-ledger",
    "X-GitHub-Api-Version": "2022-11-28",
}
WORKAROUNDS = "read a local clone with --repo PATH, or use what the store has with --offline"

T = TypeVar("T")


class RefusedError(SourceError):
    """An HTTP error that a retry will not fix."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RateLimited(TransientSourceError):
    """The host will answer again after `retry_after`."""


class _Unreachable(TransientSourceError):
    """The connection was refused, or the host has no address."""


class _Silence(TransientSourceError):
    """An attempt timed out."""


class GarbledError(Exception):
    """Raised by a `read` function for a body that is cut short or damaged, to have it sent again."""


@dataclass(frozen=True)
class Response(Generic[T]):
    value: T
    url: str
    """After redirects."""
    next_page: str | None


class Client:
    def __init__(self) -> None:
        """Takes its settings from KLEDGER_GITHUB_API_URL, KLEDGER_GITHUB_TIMEOUT and GITHUB_TOKEN."""
        self._timeout = _timeout_setting()
        self.api_url = os.environ.get("KLEDGER_GITHUB_API_URL", "").strip().rstrip("/") or API_URL
        self._token = os.environ.get("GITHUB_TOKEN", "").strip()
        if not _is_http_url(self.api_url):
            raise UsageError(f"KLEDGER_GITHUB_API_URL is not a web address. Write it as in {API_URL}.")
        if not re.fullmatch(r"[!-~]*", self._token):
            raise UsageError("GITHUB_TOKEN holds characters that no token has. Set it again, or unset it.")

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    def close(self) -> None:
        if "_http" in vars(self):
            self._http.close()

    def get(self, url: str, read: Callable[[bytes], T]) -> Response[T]:
        """Fetches `url` and gives its body to `read`. Retries after transient failures."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientSourceError),
            wait=_pause,
            stop=_gives_up,
            sleep=time.sleep,
            reraise=True,
        )
        return retrying(self._attempt, httpx.URL(url), read)

    @functools.cached_property
    def _http(self) -> httpx.Client:
        try:
            return httpx.Client(
                headers=_HEADERS,
                timeout=httpx.Timeout(self._timeout, connect=min(self._timeout, _CONNECT_TIMEOUT_S)),
                follow_redirects=True,
                max_redirects=_MAX_REDIRECTS,
            )
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise SourceError(
                f"The proxy or certificate settings in the environment cannot be used "
                f"({type(error).__name__}). Fix them, {WORKAROUNDS}."
            ) from None

    def _attempt(self, url: httpx.URL, read: Callable[[bytes], T]) -> Response[T]:
        api = httpx.URL(self.api_url)
        trusted = self._token and (url.scheme, url.netloc) == (api.scheme, api.netloc)
        # httpx drops this header on a redirect to another host.
        headers = {"Authorization": f"Bearer {self._token}"} if trusted else {}
        advice = f"Try again later, {WORKAROUNDS}."
        try:
            with self._http.stream("GET", url, headers=headers) as response:
                url = response.url
                body = _body(response, self._timeout)
            if response.status_code != httpx.codes.OK:
                raise self._failure(response, body)
            return Response(read(body), str(url), response.links.get("next", {}).get("url"))
        except httpx.TooManyRedirects:
            message = f"{_host(url)} redirects without end. Check KLEDGER_GITHUB_API_URL, {WORKAROUNDS}."
            raise SourceError(message) from None
        except (TimeoutError, httpx.TimeoutException):
            message = f"Cannot reach {_host(url)} (it timed out; KLEDGER_GITHUB_TIMEOUT allows more seconds)."
            raise _Silence(f"{message} {advice}") from None
        except (httpx.RequestError, GarbledError) as error:
            kind = _Unreachable if isinstance(error, httpx.ConnectError) else TransientSourceError
            cause = self._quote(str(error)) or type(error).__name__
            raise kind(f"Cannot reach {_host(url)} ({cause}). {advice}") from None

    def _failure(self, response: httpx.Response, body: bytes) -> SourceError:
        host, status = _host(response.url), response.status_code
        wait = _stated_wait(response.headers)
        if status == 429 or (status == 403 and (wait is not None or b"rate limit" in body.lower())):
            wait = _UNSTATED_RATE_LIMIT_S if wait is None else wait
            duration = f"{math.ceil(wait)} s" if wait < 120 else f"{math.ceil(wait / 60)} minutes"
            token_advice = "" if self._token else " set GITHUB_TOKEN for a higher limit,"
            return RateLimited(
                f"The rate limit of {host} is used up. Try again in {duration},{token_advice} {WORKAROUNDS}.",
                retry_after=wait,
            )
        answered = f"{host} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if status >= 500 or status == 408:
            return TransientSourceError(f"{answered}. Try again later, {WORKAROUNDS}.", retry_after=wait)
        if status == 401 and "Authorization" in response.request.headers:
            return RefusedError(f"{answered}: it does not accept GITHUB_TOKEN. Renew or unset it.", status)
        return RefusedError(f"{answered} for {response.url.path}. Check your access, {WORKAROUNDS}.", status)

    def _quote(self, text: str) -> str:
        """Text from a server or a library, on one short line and without the token."""
        text = text.replace(self._token, "***") if self._token else text
        return " ".join(text.split()).rstrip(".")[:160]


def _timeout_setting() -> float:
    text = os.environ.get("KLEDGER_GITHUB_TIMEOUT", "").strip()
    with suppress(ValueError):
        if 0 < (seconds := float(text or DEFAULT_TIMEOUT_S)) <= 3600:
            return seconds
    raise UsageError(f"KLEDGER_GITHUB_TIMEOUT is {text!r}. Give seconds, up to 3600, as in 60.")


def _pause(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "retry_after", None)
    return float(max(asked or 0, _FIRST_PAUSE_S * 2 ** (state.attempt_number - 1)))


def _gives_up(state: tenacity.RetryCallState) -> bool:
    failure = state.outcome and state.outcome.exception()
    attempts = 1 if isinstance(failure, _Unreachable) else _ATTEMPTS
    attempts = _ATTEMPTS_IN_SILENCE if isinstance(failure, _Silence) else attempts
    return state.attempt_number >= attempts or state.upcoming_sleep > _LONGEST_PAUSE_S


def _body(response: httpx.Response, timeout: float) -> bytes:
    too_large = SourceError(
        f"{_host(response.url)} offers more than the limit of {MAX_DOWNLOAD_BYTES // 2**20} MiB a download "
        f"for {response.url.path}. Read a local clone with --repo PATH."
    )
    announced = response.headers.get("content-length", "")
    if announced.isdecimal() and int(announced) > MAX_DOWNLOAD_BYTES:
        raise too_large
    started = time.monotonic()
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_DOWNLOAD_BYTES:
            raise too_large
        # A trickle would never trip the time-out of a single read.
        if time.monotonic() - started > timeout + len(body) / _SLOWEST_BYTES_PER_S:
            raise TimeoutError
    return bytes(body)


def _stated_wait(headers: httpx.Headers) -> float | None:
    """The seconds that the server asks us to wait, from `retry-after` or else from the rate limit's reset."""
    retry_after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
    if retry_after.isdecimal():
        return float(retry_after)
    until = _timestamp(retry_after)
    if until is None and headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        until = float(reset)
    if until is None:
        return None
    # The server's own clock is the one that its times refer to.
    return max(1.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(http_date: str) -> float | None:
    with suppress(ValueError):
        return parsedate_to_datetime(http_date).timestamp()
    return None


def _is_http_url(text: str) -> bool:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host)
    return False


def _host(url: httpx.URL) -> str:
    return url.netloc.decode()
