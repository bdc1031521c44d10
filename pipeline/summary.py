"""What an ingestion did, file by file and in all."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from pipeline.records.observation import NOT_A_TIMING
from pipeline.store.rows import Outcome, Withdrawal


@dataclass
class Summary:
    store: str
    files: list[Outcome] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # files in folders that hold no results
    source_errors: list[str] = field(default_factory=list)  # upstreams that could not be fetched
    dry_run: bool = False
    # The reason, for each skipped file that looks like data.
    unread: dict[str, str] = field(default_factory=dict)
    deleted: list[Withdrawal] = field(default_factory=list)  # public files that their upstream no longer has

    @property
    def added(self) -> int:
        """Runs that are new to the store."""
        return sum(file.added for file in self.files)

    @property
    def failed(self) -> int:
        """Added runs that did not pass, and so have no time."""
        return sum(file.failed for file in self.files)

    @property
    def known(self) -> int:
        """Entries that the store already held."""
        return sum(file.known for file in self.files)

    @property
    def picks(self) -> int:
        return sum(file.picks for file in self.files)

    @property
    def replaced(self) -> int:
        """Runs that were withdrawn by corrections, or because their upstream has deleted them."""
        return sum(file.replaced for file in self.files) + sum(each.runs for each in self.deleted)

    @property
    def rejected(self) -> Counter[str]:
        """Refused entries by reason."""
        return Counter(reject.reason for file in self.files for reject in file.rejects)

    @property
    def has_faulty_entries(self) -> bool:
        """Whether any entry that should have been a run was rejected."""
        return bool(self.rejected.keys() - {NOT_A_TIMING})

    @property
    def flagged(self) -> Counter[str]:
        """Added runs by flag."""
        return sum((file.flags for file in self.files), Counter())

    @property
    def errors(self) -> list[str]:
        """One line for each file that was refused whole."""
        return [f"{file.origin}: {file.error}" for file in self.files if file.error]

    @property
    def fruitless(self) -> list[str]:
        """One line for each file that was read, and gave neither a run nor a pick."""
        totals: Counter[str] = Counter()
        for file in self.files:
            totals[file.origin] += file.added + file.known + file.picks + bool(file.error)
        reasons = {
            file.origin: f" ({file.rejects[0].position}: {file.rejects[0].message})"
            for file in self.files
            if file.rejects
        }
        return [
            f"{origin}: it gave no run{reasons.get(origin, '')}." for origin in totals if not totals[origin]
        ]

    @property
    def collections(self) -> dict[str, int]:
        """The runs added to each collection that a file was read into."""
        added: Counter[str] = Counter()
        for file in self.files:
            added.update({file.collection: file.added} if file.collection and not file.error else {})
        return dict(sorted(added.items()))

    def extend(self, other: "Summary") -> None:
        self.files += other.files
        self.skipped += other.skipped
        self.unread |= other.unread
        self.deleted += other.deleted
        self.source_errors += other.source_errors

    def to_json(self) -> dict[str, Any]:
        return {
            "added": self.added,
            "failed": self.failed,
            "known": self.known,
            "picks": self.picks,
            "replaced": self.replaced,
            "rejected": dict(self.rejected),
            "flagged": dict(self.flagged),
            "skipped": len(self.skipped),
            "unread": [{"origin": origin, "reason": reason} for origin, reason in self.unread.items()],
            "collections": self.collections,
            "errors": self.source_errors + self.errors,
            "dry_run": self.dry_run,
            "store": self.store,
            "tables": f"{self.store}/tables",
            "files": [
                vars(file)
                | {"flags": dict(file.flags), "replaced": file.replaced}
                | {
                    name: [each._asdict() for each in getattr(file, name)]
                    for name in ("rejects", "withdrawn")
                }
                for file in self.files
            ],
        }
