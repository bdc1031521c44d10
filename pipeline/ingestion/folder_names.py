"""The default collection of each folder. Two different folders never share one."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import PurePath

from pipeline.records.context import collection_name
from pipeline.records.privacy import to_pass_on
from pipeline.records.resource import NAME_LENGTH
from pipeline.store.receipts import Input
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput


def folder_of(origin: str) -> str:
    return os.path.dirname(origin)  # noqa: PTH120 (Path would change an origin that is no path)


def short_name(folder: str) -> str:
    """The folder's own name. A home folder is called `home`, since its name is that of a user."""
    return "home" if to_pass_on(folder) == "~" else collection_name(PurePath(folder).name)


def name_folders(store: Store, folders: set[str], inputs: Iterable[Input | StoredInput]) -> dict[str, str]:
    """The collection of each folder: the one that its stored `inputs` have, or else a new name."""
    if not folders:
        return {}
    names: dict[str, str] = {}
    users: dict[str, set[str]] = defaultdict(set)  # folders by collection
    for each in (each for each in inputs if each.format):
        users[each.collection].add(folder := folder_of(each.origin))
        if folder not in folders or "collection" in each.settings or (each.copied_from and not each.moved):
            continue
        endings = (f"-{short_name(folder)}", f"-{collection_name(PurePath(folder).name)}")
        if f"-{each.collection}".endswith(endings):
            names.setdefault(folder, each.collection)

    def claim(claimed: dict[str, str]) -> dict[str, str]:
        claimed = dict(claimed)
        waiting = {folder: _candidates(folder) for folder in sorted(folders - names.keys() - claimed.keys())}
        while waiting:
            proposed = {folder: next(candidates) for folder, candidates in waiting.items()}
            wanted = Counter([*proposed.values(), *claimed.values()])
            for folder, name in proposed.items():
                if wanted[name] == 1 and users[name] <= {folder}:
                    claimed[folder] = name
                    del waiting[folder]
        return claimed

    return store.update_folder_names(claim) | names if folders - names.keys() else names


def release_names(store: Store, emptied: set[str]) -> None:
    """Lets other folders take the names of collections that no longer exist."""
    store.update_folder_names(lambda claimed: {f: name for f, name in claimed.items() if name not in emptied})


def _candidates(folder: str) -> Iterator[str]:
    """Names to try in turn: `level2`, `qwen-level2`, `runs-qwen-level2`, and then `<hash>-level2`."""
    parts = PurePath(to_pass_on(folder)).parts[1:]  # without the root or the home folder
    yield short_name(folder)
    longer = ("-".join(parts[-length:]) for length in range(2, len(parts) + 1))
    yield from (collection_name(name) for name in longer if len(name) <= NAME_LENGTH)
    while True:
        folder_hash = sha256(folder.encode()).hexdigest()[:8]
        yield collection_name(f"{folder_hash}-{short_name(folder)}")
        folder = f"{folder_hash}/{folder}"
