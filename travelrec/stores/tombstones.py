"""Recognition of erased users from keyed hashes only.

A user with an explicit id is matched by that id. A user identified by name has a derived id such as
`john-smith.united-states.male`, and a later file may have fewer or more of these fields. The name is therefore also
hashed with each nationality and gender that a row of that user could have: the stored value, a missing value (""), or
a wildcard ("*") if no value was stored.
"""

from collections.abc import Collection, Iterable
from itertools import product

from travelrec.gazetteer.synonyms import CANONICAL_TERMS
from travelrec.stores.state import State, compute_fingerprint
from travelrec.text import slugify

_WILDCARD = "*"
_NAME_PREFIX = "\0"  # A name alone identifies only a rejected row that has no user id.
_GENDERS = sorted({slugify(term) for term in CANONICAL_TERMS["gender"].values()})


def split_derived_id(user_id: str) -> tuple[str, str, str]:
    """Return the name, nationality and gender in the derived `user_id`, with "" for a missing field."""
    name, nationality, gender = [*user_id.split("."), "", ""][:3]
    return name, nationality, gender


def compute_user_fingerprints(
    state: State, user_id: str, name_key: str, nationalities: Iterable[str], genders: Iterable[str]
) -> set[str]:
    """Return the tombstone fingerprints of `user_id`. `nationalities` and `genders` are the user's stored spellings."""
    texts = [user_id, _NAME_PREFIX + name_key] if name_key else [user_id]
    name, nationality, gender = split_derived_id(user_id)
    if name == name_key:
        slug_sets = [{nationality, *map(slugify, nationalities)} - {""}, {gender, *map(slugify, genders)} - {""}]
        texts += _build_patterns(name, *({"", *(slugs or {_WILDCARD})} for slugs in slug_sets))
    return {compute_fingerprint(text, state.identity) for text in texts}


class Tombstones:
    """The users that are erased in any of `states`."""

    def __init__(self, *states: State) -> None:
        self._fingerprint_sets = [
            (identity, set(fingerprints)) for state in states for identity, fingerprints in state.tombstones.items()
        ]

    def __bool__(self) -> bool:
        return bool(self._fingerprint_sets)

    def has_id(self, user_id: str) -> bool:
        return self._has_any_fingerprint([user_id])

    def has_name(self, name_key: str) -> bool:
        return self._has_any_fingerprint([_NAME_PREFIX + name_key])

    def is_possibly_erased(self, user_id: str, is_stored: bool) -> bool:
        """Return whether `user_id` is erased, or may be derived from an erased user's name.

        If `is_stored`, `user_id` belongs to a stored user, who may have the same name, so only `has_id` is checked.
        """
        return bool(self) and (self.has_id(user_id) or (not is_stored and self.may_match_id(user_id)))

    def may_match_id(self, derived_id: str, other_nationalities: Collection[str] = ()) -> bool:
        """Return whether a row with the name, nationality and gender in `derived_id` may belong to an erased user."""
        name, nationality, gender = split_derived_id(derived_id)
        nationalities = {nationality, *other_nationalities}
        # `id_fields` match tombstones that store only an id fingerprint.
        id_fields = product([name], nationalities, {gender, ""} if gender else _GENDERS)
        if self._has_any_fingerprint(".".join(fields).rstrip(".") for fields in id_fields):
            return True
        if not self._has_any_fingerprint(_build_patterns(name, [""], [""])):
            return False
        return self._has_any_fingerprint(
            _build_patterns(
                name, {*nationalities, _WILDCARD} if nationality else [""], [gender, _WILDCARD] if gender else [""]
            )
        )

    def _has_any_fingerprint(self, texts: Iterable[str]) -> bool:
        return any(
            compute_fingerprint(text, identity) in fingerprints
            for text in texts
            for identity, fingerprints in self._fingerprint_sets
        )


def _build_patterns(name: str, nationalities: Iterable[str], genders: Iterable[str]) -> list[str]:
    return ["\0".join(fields) for fields in product([name], nationalities, genders)]  # No id contains NUL.
