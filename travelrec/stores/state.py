"""What a store knows about itself. It changes together with the data, in one commit."""

import hashlib
import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from travelrec.records import RecordFormat
from travelrec.stores import migrations

FORMAT = 3

Aliases = dict[str, dict[str, str]]  # By field, the meaning of each slug.


@dataclass
class State:
    identity: str = field(default_factory=lambda: secrets.token_hex(16))
    revision: int = 0  # Rises with every write that changes something.
    columns: dict[str, list[str]] = field(default_factory=dict)  # By table, those that have ever held a value.
    aliases: Aliases = field(default_factory=dict)
    # Fingerprints of forgotten users, by the identity that keyed them. A restore adds those of another store.
    tombstones: dict[str, list[str]] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)  # The rows of each table. Empty where they must be counted.
    rating_scale: float | None = None  # That of the first ratings that were loaded.
    quiet_revisions: int = 0  # Those that changed only feedback or departures, which a model does not learn from.
    # Renewed by each change to anything but users and their bookings. It is random, since copies of a store diverge.
    catalog_token: str = ""
    has_unmigrated_listings: bool = False  # Format 1 listed trips without departures. The first write marks them.
    format: int = FORMAT  # Of the rows. The first write migrates them.
    unmigrated_change: dict[str, Any] | None = None  # The undo journal of format 2, as a stored `journal.Change`.

    @property
    def version(self) -> str:
        """Names the content that a model learns from, so that it can tell whether it is stale."""
        return f"{self.identity}:{self.revision - self.quiet_revisions}"

    @property
    def tombstone_count(self) -> int:
        return sum(map(len, self.tombstones.values()))

    def add_tombstones(self, fingerprints: set[str], identity: str) -> None:
        self.tombstones[identity] = sorted({*self.tombstones.get(identity, ()), *fingerprints})

    def to_json(self) -> str:
        return json.dumps(_STATE_FORMAT.encode(self))

    @classmethod
    def from_json(cls, text: str | None) -> State:
        return _STATE_FORMAT.decode(migrations.upgrade_state(dict(json.loads(text)))) if text else cls()


def compute_fingerprint(text: str, identity: str) -> str:
    return hashlib.blake2b(text.encode(), key=identity.encode(), digest_size=16).hexdigest()


_STATE_FORMAT = RecordFormat(
    State,
    {
        "identity": "identity",
        "revision": "revision",
        "columns": "columns",
        "aliases": "aliases",
        "tombstones": "tombstones",
        "counts": "counts",
        "rating_scale": "rating_scale",
        "quiet_revisions": "quiet_revisions",
        "catalog_token": "catalog_token",
        "has_format_1_rows": "has_unmigrated_listings",
        "format": "format",
        "unmigrated_change": "unmigrated_change",
    },
)
