"""What a git checkout says of the results that were measured in it."""

import re
import subprocess
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import UsageError
from pipeline.records.observation import instant

_USUAL_MAINS = ("main", "master", "trunk")


def checkout_settings(folder: str, commit: str | None = None) -> dict[str, str]:
    """The settings `commit`, `observed_at` and `branch`, for `commit` or else HEAD.

    The branch is left out if the commit is not on it.
    """
    described = _git(
        folder,
        "log",
        "-1",
        "--no-show-signature",
        "--format=%H %ct",
        "--end-of-options",
        commit or "HEAD",
        "--",
    )
    if not described:
        lacking = f"the commit {commit}" if commit else "a commit"
        raise UsageError(f"--git {folder}: it is not a git checkout that has {lacking}.")
    sha, seconds = described.split()
    settings = {"commit": sha, "observed_at": instant(datetime.fromtimestamp(int(seconds), UTC))}
    if (branch := _git(folder, "branch", "--show-current")) and _git(
        folder, "merge-base", sha, "HEAD"
    ) == sha:
        settings["branch"] = branch
    return settings


def _git(folder: str, *arguments: str) -> str:
    """The output of a git command. Empty if it fails."""
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.SubprocessError) as error:
        raise UsageError(f"--git {folder}: git cannot be run ({error}).") from None
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()


class CheckoutState(NamedTuple):
    """Where a checkout stands in its project's history."""

    commit: str
    on_main: bool
    changes: str | None  # a digest of what is not committed
    base: str | None  # the commit that it builds on. None for the first.
    ancestors: list[str]  # from the base backwards, as far as the clone holds them
    is_shallow: bool


def checkout_state(folder: str, main: str | None, base: str | None, results: Sequence[str]) -> CheckoutState:
    """Describes the checkout. `main` names the main branch, and `base` overrides the base commit.

    Changes to the paths in `results` do not count as uncommitted changes.
    """
    commit = checkout_settings(folder)["commit"]
    # A shallow clone hides a commit's parents from `log`, but the commit itself names them.
    parents = re.findall(
        r"^parent (\w+)$", _git(folder, "cat-file", "commit", commit).partition("\n\n")[0], re.MULTILINE
    )
    is_shallow = _git(folder, "rev-parse", "--is-shallow-repository") == "true"
    branch, (main, tips) = _git(folder, "branch", "--show-current"), _main_branch(folder, main, is_shallow)
    on_main = (
        branch == main
        if branch
        else any(commit in _git(folder, "rev-list", "--first-parent", tip).split() for tip in tips)
    )
    changes = _uncommitted(folder, results)
    if base is not None:
        named = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{base}^{{commit}}")
        if not named and not re.fullmatch(r"[0-9a-f]{7,64}", base):
            raise UsageError(f"--base {base}: this checkout has no such commit. Give its hash.")
        base = named or base
    elif on_main and changes:
        base = commit
    else:
        fork = "" if on_main or not tips else _git(folder, "merge-base", commit, *tips)
        base = fork or next(iter(parents), None)
    ancestors = (_git(folder, "rev-list", "--topo-order", base, "--").split() or [base]) if base else []
    return CheckoutState(commit, on_main, changes, base, ancestors, is_shallow)


def _main_branch(folder: str, given: str | None, is_shallow: bool) -> tuple[str, list[str]]:
    """The main branch's name, and its local and remote refs."""
    references = _git(folder, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes").split()
    names = {
        each: re.sub(r"^refs/(heads|remotes/[^/]+)/", "", each)
        for each in references
        if not each.endswith("/HEAD")
    }
    default = _git(folder, "symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD").removeprefix(
        "origin/"
    )
    held = set(names.values())
    main = given or next((name for name in (*_USUAL_MAINS, default) if name in held), None)
    if main is None and len(held) > 1 and not is_shallow:
        raise UsageError(
            f'no branch is called main. Name the main branch in kledger.toml, as [gate] main = "{min(held)}".'
        )
    main = main or (_USUAL_MAINS[0] if is_shallow or not held else min(held))
    return main, [each for each, name in names.items() if name == main]


def _uncommitted(folder: str, results: Sequence[str]) -> str | None:
    """A digest of the uncommitted changes to tracked files, or None if there are none."""
    top = Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
    inside = (
        path.relative_to(top)
        for each in results
        if (path := Path(each).resolve()).is_relative_to(top) and path != top
    )
    left_out = [":(top,exclude,glob)**/kledger.toml", *(f":(top,exclude,literal){path}" for path in inside)]
    changes = _git(
        folder, "diff", "--no-ext-diff", "--no-textconv", "--binary", "HEAD", "--", ":/", *left_out
    )
    return sha256(changes.encode()).hexdigest()[:10] if changes else None
