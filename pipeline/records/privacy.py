"""The one rule for private text: a home folder is written as `~`, and a credential as `[hidden]`.

It is applied to the runs that are built from local files, and again to everything that is made to be passed
on: snapshots, datasets, bundles, pages and notifications.
"""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING

import orjson

if TYPE_CHECKING:
    import polars as pl

HIDDEN = "[hidden]"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SECRET_WORDS = re.compile(
    r"\b(secrets?|passw(or)?d|passphrase|credentials?|authorization|cookie)\b|(apikey|(api|access|auth)token)$"
    r"|\b(api|access|account|app|auth|encryption|licen[cs]e|master|private|signing|ssh) key( id)?$"
    r"|\b(auth|pat|webhook|webhook url)$"
)
# After these words, a token is a piece of a model's text.
_MODEL_TOKEN = re.compile(r"\b(per|first|last|next|new|num|n|max|min|bos|eos|pad|unk|ms|us|ns|s) token$")
_VARIABLE_IN_BLOCK = re.compile(r"(^|[./])(?i:env|environ|environment|env_?vars)[./][A-Z_][A-Z0-9_]+$")
_NO_SECRET = re.compile(r"[-+.\d]*(e[-+]?\d+)?|true|false|none|null|nan", re.IGNORECASE)

_FOLDER = r"""[^/\\\s"'<>:;,&|()\[\]{}]+"""
# A path starts a word, or follows a compiler's flag or an escaped line break.
_PATH_START = r"(?:(?<![\w.~*+@%)\]}-])|(?<=-[A-Za-z])|(?<=-isystem)|(?<=\\[nrt]))"
_URL = r"""(?P<url>\b(?!file:)[a-z][a-z0-9+]{1,15}://[^\s"'<>\\]+)"""
_HOMES = (
    # Windows, where a name may hold spaces and Python may have doubled the backslashes.
    rf"""\b[A-Za-z]:[/\\]+(?i:users)[/\\]+(?:[^/\\\n"'<>:]+(?=[/\\])|{_FOLDER})"""
    rf"|{_PATH_START}(?:(?:/[\w.-]{{1,60}}){{0,12}}?/(?:home\w{{0,2}}|[Uu]sers)/{_FOLDER}|/root(?=/))"
)
_TOKENS = (
    r"gh[pousr]_[A-Za-z0-9]{12,}|github_pat_\w{22,}|(?:glpat|nvapi|xox[abprs]|sk-ant|sk-proj)-[\w-]{20,}"
    r"|sk-[A-Za-z0-9]{32,}|pypi-AgE[\w-]{20,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
)
_CREDENTIAL = re.compile(
    # A model's name in CamelCase may follow hf_ too.
    rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:{_TOKENS}|hf_(?!(?:[A-Z]{{1,4}}[a-z\d]{{2,}})+\b)[A-Za-z0-9]{{34,}})"
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
    r"""|(?<=://)[^/\s"'<>\\@:]*:[^/\s"'<>\\@]+(?=@)"""
)
_QUOTE = r"""(?:\\*["']|&quot;|&\#3[49];|&\#x27;)"""
_ASSIGNMENT = re.compile(
    rf"(?<![\w.-])(?P<name>[\w.-]{{1,80}})(?P<sign>{_QUOTE}?\s?[=:]\s?{_QUOTE}?(?:Basic |Bearer )?+)"
    r"""(?=(?P<value>[^\s"'<>\\&,;()\[\]{}]+))"""
)
_JSON_TEXT = r'"(?:[^"\\]|\\.)*"'
_JSON_MEMBER = re.compile(rf"({_JSON_TEXT})(?::({_JSON_TEXT}))?")
# Any text that the rule changes has one of these in it. Polars finds them quickly, as long as the pattern has
# no counted repeats and no classes of all Unicode, such as \w.
_CLUES = (
    r"/home|(?i:users)[/\\]|/root/|Bearer |://[^/ ]*@|gh[pousr]_|github_pat_|glpat-|nvapi-|xox[abprs]-|sk-"
    r"|pypi-AgE|A[KS]IA|eyJ|hf_"
    r"|(?i:token|key|pat|(?:secret|passw|passphrase|credential|auth|cookie|webhook|key[_.-]id|env[a-z_]*[./])"
    r"""[a-z0-9_.-]*)[\\"']*[ \t\r\n]?[=:][ \t\r\n]?[\\"']*[-+.0-9]*[^-+.0-9 ,;"}]"""
)


@lru_cache(maxsize=4096)
def marks_secret(name: str) -> bool:
    """Whether text under this name is a credential: `HF_TOKEN`, `apiKey`, or any variable in `env.PATH`.

    A number under such a name is not, as `token` may be a count. `is_secret` allows for that.
    """
    words = " ".join(_WORD.findall(name)).lower()
    is_token = words.rpartition(" ")[2] == "token" and not _MODEL_TOKEN.search(words)
    is_key = name.isupper() and name.endswith("_KEY")
    return bool(is_token or is_key or _SECRET_WORDS.search(words) or _VARIABLE_IN_BLOCK.search(name))


def is_secret(name: str, value: object) -> bool:
    return marks_secret(name) and not _NO_SECRET.fullmatch(str(value))


def _own_home() -> str:
    """This user's home folder, which may be where no pattern looks.

    It is hidden only in what is passed on. If stored text depended on it, `rebuild` would differ by user.
    """
    return os.environ.get("HOME", "").rstrip("/")


def to_pass_on(text: str) -> str:
    """The text with credentials and home folders hidden, including this user's own."""
    return without_private(text, _own_home())


def without_private(text: str, home: str = "") -> str:
    text = _without_assigned_secrets(_CREDENTIAL.sub(HIDDEN, text))
    return _homes(home).sub(lambda match: match["url"] or "~", text)


def json_without_private(text: str, home: str = "") -> str:
    """Hides private text inside the JSON's strings only, so that canonical text stays canonical."""

    def cleaned(literal: str, name: str = "") -> str:
        value = orjson.loads(literal)
        clean = HIDDEN if is_secret(name, value) else without_private(value, home)
        return literal if clean == value else orjson.dumps(clean).decode()

    def member(match: re.Match[str]) -> str:
        return cleaned(match[1]) + (f":{cleaned(match[2], match[1][1:-1])}" if match[2] else "")

    return _JSON_MEMBER.sub(member, text)


def without_quoted_secret(position: str, message: str) -> str:
    """A reject's message, with the value that it quotes hidden if a field near it is named like a secret."""
    is_near_one = any(map(marks_secret, re.findall(r"\w+_\w+|password", f"{position} {message}")))
    return re.sub(r"(?<=found )'.*?'(?=\W|$)", HIDDEN, message) if is_near_one else message


def may_be_private(text: str) -> bool:
    """A quick test that is true of all text that `without_private` would change."""
    return bool(re.search(_CLUES, text))


@lru_cache(maxsize=4096)
def name_without_private(name: str) -> str:
    """Hides private text in a name.

    Call it before the name loses its punctuation, which the patterns need.
    """
    return without_private(name) if may_be_private(name) else name


def value_to_pass_on(name: str, value: str) -> str:
    return HIDDEN if is_secret(name, value) else to_pass_on(value)


def column_without_private(column: "pl.Series", home: str = "", *, is_json: bool = False) -> "pl.Series":
    """Hides private text in a column. Like the next two, it returns the same object if there is none."""
    return _cleaned(column, home, json_without_private if is_json else without_private)


def column_to_pass_on(column: "pl.Series", *, is_json: bool = False) -> "pl.Series":
    return column_without_private(column, _own_home(), is_json=is_json)


def manifests_to_pass_on(manifests: "pl.Series") -> "pl.Series":
    """Hides private text in imported or old manifests.

    One that changes is renamed, as its name may hold it.
    """
    from pipeline.records.resource import renamed  # which imports this module

    def clean(manifest: str, home: str) -> str:
        if (text := json_without_private(manifest, home)) == manifest:
            return manifest
        return renamed(text.encode(), f"hidden-{sha256(text.encode()).hexdigest()[:12]}".encode()).decode()

    return _cleaned(manifests, _own_home(), clean)


def _cleaned(column: "pl.Series", home: str, clean: Callable[[str, str], str]) -> "pl.Series":
    from pipeline.records.frames import by_value

    clues = f"{_CLUES}|{re.sub(r'[^A-Za-z0-9/]', '.', home)}" if home else _CLUES
    if not column.count():
        return column
    differing = column.filter(column.ne_missing(column.shift()))  # most columns have long runs of one value
    if not differing.str.contains(clues).any():
        return column
    texts = column.gather(rows := column.str.contains(clues).arg_true())
    cleaned = by_value(texts, lambda text: clean(text, home))
    return column if cleaned.equals(texts) else column.clone().scatter(rows, cleaned)


@lru_cache(maxsize=4)
def _homes(home: str) -> re.Pattern[str]:
    own = rf"|{_PATH_START}{re.escape(home)}(?![\w.-])" if home else ""
    return re.compile(f"{_URL}{own}|{_HOMES}")


def _without_assigned_secrets(text: str) -> str:
    pieces, done = [], 0
    for match in _ASSIGNMENT.finditer(text):
        is_prose = match["name"].lower() == "token" and match["sign"].startswith(":")  # unexpected token: x
        if match.start() >= done and not is_prose and is_secret(match["name"], match["value"]):
            pieces += [text[done : match.end()], HIDDEN]
            done = match.end("value")
    return "".join([*pieces, text[done:]])
