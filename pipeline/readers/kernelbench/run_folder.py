"""What the folder of a KernelBench run says about its results: configuration, level and kernels."""

import re
from collections.abc import Callable, Iterable, Set
from typing import Any

from msgspec import Struct, to_builtins

from pipeline.errors import InputError
from pipeline.readers.file import InputFile, Surroundings
from pipeline.readers.kernelbench.problems import attach_modules
from pipeline.readers.parsing import json_text
from pipeline.readers.parsing.encoding import decode
from pipeline.records.context import level_name, precision_name
from pipeline.records.resource import cut, present, token

KERNEL_FILE = re.compile(r"level_([a-z0-9_]{1,30})_problem_(\d{1,9})_sample_(\d{1,9})_kernel\.py")

# A later file in _CONFIGS wins, because the times were taken under the evaluation's settings.
_EVALUATION_CONFIG = "eval_config.yaml"
_CONFIGS = ("run_config.json", "generation_config.yaml", _EVALUATION_CONFIG)
# The name of an attachment that lists the settings found only in the generation's config. It is not a fact,
# because a new fact would change the input's id.
_ASSUMED = "assumed settings"
_MAX_CONFIG_BYTES = 32 * 1024  # also bounds the recursion of libyaml, which has no limit of its own
_MAX_SUBSET = 10_000
_LEVEL_IN_NAME = re.compile(r"(?<![a-z])level[ _-]?(\d)(?!\d)", re.IGNORECASE)
_SHORT_LEVEL = re.compile(r"[_-]l(\d)(?![a-z0-9])")  # a capital, as in `_L4`, is a GPU
_LEVEL_IN_RESULT = re.compile(r'"level": ?"?(?:level)?(\d)\b')  # as some forks write in `metadata`
_TIMERS = {"cuda_event": "cuda_events", "host_time": "host_clock"}


class RunFacts(Struct, omit_defaults=True):
    """What a run's folder says, apart from the settings such as level and precision."""

    model: str | None = None
    backend: str | None = None
    subset: list[int] | None = None  # the problems that were meant to be run
    unreadable_configs: list[str] = []
    overruled: dict[str, str] = {}  # the folder's values of the settings that the user overrode


def gather_run(file: InputFile, around: Surroundings, levels: Set[str | None] = frozenset()) -> InputFile:
    """Add the settings, kernels and problem modules of the run's folder to the file.

    `levels` are the levels that wrapped results state, with None for a result that states none.
    Raises InputError if a level is needed and nothing names it.
    """
    names = around.names()
    config, of_generation, unreadable = _configuration(around, [name for name in _CONFIGS if name in names])
    kernels = {name: level_name(found[1]) for name in names if (found := KERNEL_FILE.fullmatch(name))}
    own_levels, folder = set(filter(None, levels)), around.folders[0] if around.folders else ""
    stated_level = None
    if needed := not levels or None in levels:
        stated_level = (
            _only(own_levels if levels else map(level_name, _LEVEL_IN_RESULT.findall(file.head)))
            or _level_in(file.stem)
            or config.get("level")
            or _only(kernels.values())
            or _level_in(folder)
            or file.context.level
            or _level_ending(folder, file)
        )
    if (level := file.context.level or stated_level) is None and needed:
        cause = f"{unreadable[0]} cannot be read" if unreadable else "nothing beside it says so"
        raise InputError(
            f"the file does not say which level its problems are from, and {cause}. "
            "Pass --set level=1 (or 2, 3, ...).",
            "level_missing",
        )
    stated = present(level=stated_level, precision=config.get("precision"), timer=config.get("timer"))
    subset = config.get("problem_ids") or config.get("subset")
    overruled = {
        key: value for key, value in stated.items() if getattr(file.context, key) not in (None, value)
    }
    facts = to_builtins(RunFacts(config.get("model"), config.get("backend"), subset, unreadable, overruled))
    wanted = own_levels | {str(level)} if needed else own_levels
    sources = {name: around.read(name) for name in kernels if kernels[name] in wanted}
    if assumed := [key for key in of_generation if not getattr(file.context, key)]:
        sources[_ASSUMED] = " ".join(assumed).encode()
    file = file.having({name: data for name, data in sources.items() if data is not None}, facts, **stated)
    return attach_modules(file, around, sorted(wanted))


def assumed_settings(file: InputFile) -> set[str]:
    """Which of `precision` and `timer` neither the user nor the evaluation has stated."""
    assumed = set(file.attachments.get(_ASSUMED, b"").decode().split())
    return assumed if file.context.timer else assumed | {"timer"}


def timer_name(value: Any) -> str:
    """The timer of one of the harness's timing methods."""
    name = token(_text(value))
    return _TIMERS.get(name, name)


def warn_of_configuration(file: InputFile) -> None:
    facts = file.context.facts_as(RunFacts)
    for name in facts.unreadable_configs:
        file.warn(f"{name} beside it cannot be read, so its model, backend and precision are not used.")
    for key, stated in facts.overruled.items():
        file.warn(f"{key}={getattr(file.context, key)} is used, though the run's folder says {stated}.")


def _only(levels: Iterable[str]) -> str | None:
    distinct = set(levels)
    return distinct.pop() if len(distinct) == 1 else None


def _level_in(name: str) -> str | None:
    return _only(map(level_name, _LEVEL_IN_NAME.findall(name)))


def _level_ending(folder: str, file: InputFile) -> str | None:
    """The level of `my_run_l2`. In results from an NVIDIA L4, `_l4` may as well be the GPU."""
    numbers = _SHORT_LEVEL.findall(folder)
    if len(numbers) != 1 or not folder.endswith(f"l{numbers[0]}") or f'NVIDIA L{numbers[0]}"' in file.text:
        return None
    return level_name(numbers[0])


def _configuration(around: Surroundings, names: list[str]) -> tuple[dict[str, Any], list[str], list[str]]:
    """Read the config files: their known keys, the keys that are only assumed, and the unreadable files.

    Other keys are dropped, because a config file can hold an API key.
    """
    config: dict[str, Any] = {}
    unreadable, evaluated = [], set()
    for name in names:
        try:
            document = _parse(name, around.read(name))
            given = {key: document[key] for key in _KNOWN_KEYS if _is_given(document.get(key))}
            known = {_KNOWN_KEYS[key][0]: _KNOWN_KEYS[key][1](value) for key, value in given.items()}
        except (InputError, ValueError):
            unreadable.append(name)
        else:
            config |= {key: value for key, value in known.items() if value}
            evaluated = set(known) if name == _EVALUATION_CONFIG else set()
    # The evaluation has its own precision and timer, so the generation's values are only an assumption.
    return config, [key for key in ("precision", "timer") if key in config.keys() - evaluated], unreadable


def _parse(name: str, data: bytes | None) -> dict[str, Any]:
    if data is None or len(data) > _MAX_CONFIG_BYTES:
        raise ValueError("missing or too large")
    document = json_text.parse_file(data) if name.endswith(".json") else _parse_yaml(decode(data))
    if not isinstance(document, dict):
        raise ValueError("no mapping")
    return document


def _parse_yaml(text: str) -> Any:
    import yaml

    try:
        # The base loader builds only text, lists and mappings, and passes over tags like `!!python/tuple`.
        return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(error) from None


def _is_given(value: Any) -> bool:
    return value not in (None, "", "None", "null", "~")


def _text(value: Any) -> str:
    if type(value) not in (str, int):
        raise ValueError("expected one value")
    return cut(str(value).strip(), 200)


def _numbers(value: Any) -> list[int]:
    """From a list, or from text such as `(1, 10)` or `1,5,10-12`."""
    text = ",".join(_text(v) for v in value if _is_given(v)) if isinstance(value, list) else _text(value)
    numbers: list[int] = []
    for first, last in re.findall(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", text):
        numbers += _span([int(first), int(last or first)])
    return numbers


def _span(ends: list[int]) -> list[int]:
    """Expand KernelBench's `subset`, which is a first and a last problem, both included."""
    if len(ends) != 2:
        return sorted(set(ends)) if len(ends) > 2 else []
    if ends[1] - ends[0] > _MAX_SUBSET:
        raise ValueError("too many problems")
    return list(range(ends[0], ends[1] + 1))


_KNOWN_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "level": ("level", lambda value: level_name(_text(value))),
    "model_name": ("model", _text),
    "backend": ("backend", lambda value: _text(value).lower()),
    "precision": ("precision", lambda value: precision_name(_text(value))),
    "timing_method": ("timer", timer_name),
    "problem_ids": ("problem_ids", lambda value: sorted(set(_numbers(value)))),
    "subset": ("subset", lambda value: _span(_numbers(value))),
}
