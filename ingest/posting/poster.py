"""Stores posted bookings, with their users, trips and trip components."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pydantic import TypeAdapter, ValidationError

from travelrec import arrow_tables, consent, tables
from travelrec.arrow_tables import Record
from travelrec.errors import BadInputError, require
from travelrec.ingest.merge import entities
from travelrec.ingest.posting import upsert
from travelrec.ingest.posting.parsing import PostedRow, parse_booking
from travelrec.ingest.posting.schema import MAX_METADATA_COUNT, PostedBooking, PostedBookings, PostResult
from travelrec.ingest.reporting.report import Report
from travelrec.ingest.resolution.destination_resolution import SpellingIndex
from travelrec.ingest.resolution.resolver import Resolver
from travelrec.stores.tombstones import Tombstones
from travelrec.stores.user_search import derive_user_columns
from travelrec.stores.writer import Writer
from travelrec.tables import KEY_COLUMNS, TRIP_COMPONENTS
from travelrec.text import format_count

_BOOKINGS_ADAPTER = TypeAdapter(PostedBookings)

AppliedRow = tuple[PostedRow, Record]  # A posted row and the booking that it created or updated.


def validate_bookings(bookings: Sequence[PostedBooking | Mapping[str, object]]) -> list[PostedBooking]:
    """Return `bookings` as `PostedBooking` models, or raise `BadInputError` for the first invalid field."""
    try:
        return _BOOKINGS_ADAPTER.validate_python(bookings)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, ["bookings", *first_error["loc"]]))
        raise BadInputError(f"{field_path}: {first_error['msg']}.") from None


class Poster:
    """Upserts posted bookings. Caches trips, trip components and spellings until they change in the store."""

    def __init__(self) -> None:
        self._cache_key: tuple[str, str] | None = None
        self._node_cache: dict[tuple[str, str], Record] = {}  # Keyed by table and id.
        self._spelling_index: SpellingIndex | None = None

    def post_bookings(self, writer: Writer, bookings: list[PostedBooking], tombstones: Tombstones) -> PostResult:
        """Upsert `bookings`, except those of users in `tombstones`. The caller must hold the lock of `writer`."""
        state = writer.state
        if (cache_key := (state.identity, state.catalog_token)) != self._cache_key:
            self._cache_key, self._node_cache, self._spelling_index = cache_key, {}, None
        # The index is evicted from the cache while the resolver may add uncommitted spellings to it.
        resolver = Resolver(writer.store, state.aliases, Report("bookings"), self._spelling_index)
        self._spelling_index = None
        stored_users = arrow_tables.group_records(
            writer.read_table("users", (booking.user_id for booking in bookings)), "user_id"
        )
        result, rows_by_user = PostResult(), defaultdict(list)
        for row_number, booking in enumerate(bookings, 1):
            if tombstones.is_possibly_erased(booking.user_id, booking.user_id in stored_users):
                result.forgotten += 1
            else:
                rows_by_user[booking.user_id].append(parse_booking(row_number, booking, resolver))
        _check_metadata_name_count(writer, bookings)

        stored_histories = arrow_tables.group_records(writer.read_table("bookings", rows_by_user), "user_id")
        users, all_applied_rows = [], []
        histories: list[Record] = []
        for user_id, rows in rows_by_user.items():
            history = list(map(tables.expand_booking, stored_histories.get(user_id, [])))
            stored_user = stored_users.get(user_id, [{"user_id": user_id}])[0]
            merged_rows = upsert.merge_row_versions(rows, history)
            result.unchanged += len(rows) - len(merged_rows)
            applied_rows, retry_row_numbers = _upsert_rows(merged_rows, history, writer.change.id, result)
            statements = _find_consent_statements(stored_user, merged_rows, retry_row_numbers)
            if applied_rows or statements:
                users.append(_update_user(stored_user, applied_rows, statements))
                histories += map(tables.collapse_booking, history)
                all_applied_rows += applied_rows
        spellings = resolver.get_new_spellings()
        if users:
            self._put_nodes(writer, all_applied_rows, spellings)
            writer.put_users(users, arrow_tables.build_history(histories))
        if not spellings:
            self._spelling_index = resolver.loaded_spelling_index

        change = writer.change
        change.description = (
            f"{format_count(result.new, 'new booking')}, {result.updated:,} updated, {result.unchanged:,} unchanged"
        )
        change.user_id = users[0]["user_id"] if len(users) == 1 else None
        change.keeps_model_current = not (result.new or result.updated)
        return result

    def _put_nodes(self, writer: Writer, applied_rows: list[AppliedRow], spellings: dict[str, str]) -> None:
        """Write the new or changed trips and trip components of `applied_rows`, with the destinations' `spellings`."""
        for component in TRIP_COMPONENTS:
            table, key_column = f"{component}s", f"{component}_id"
            references = [(row, booking[key_column]) for row, booking in applied_rows if key_column in booking]
            stored_nodes = self._read_nodes(writer, table, {node_id for _, node_id in references})
            updated_nodes = dict(stored_nodes)
            for row, node_id in references:
                updated_nodes[node_id] = _update_component(
                    component, updated_nodes.get(node_id, {key_column: node_id}), row
                )
            for node_id in updated_nodes.keys() & spellings.keys() if component == "destination" else ():
                updated_nodes[node_id] = updated_nodes[node_id] | {"spellings": spellings[node_id]}
            writer.put_rows(
                table, [node for node_id, node in updated_nodes.items() if node != stored_nodes.get(node_id)]
            )
        trip_ids = {tables.collapse_booking(booking)["trip_id"] for _, booking in applied_rows}
        new_ids = trip_ids - self._read_nodes(writer, "trips", trip_ids).keys()
        writer.put_rows("trips", [{"trip_id": trip_id, **tables.get_component_ids(trip_id)} for trip_id in new_ids])

    def _read_nodes(self, writer: Writer, table: str, keys: set[str]) -> dict[str, Record]:
        """Return the stored rows of `table` with these `keys`, through the cache."""
        if uncached_keys := [key for key in keys if (table, key) not in self._node_cache]:
            self._node_cache |= {
                (table, node[KEY_COLUMNS[table]]): node for node in writer.store.read_records(table, uncached_keys)
            }
        return {key: self._node_cache[table, key] for key in keys if (table, key) in self._node_cache}


def _upsert_rows(
    rows: list[PostedRow], history: list[Record], revision: int, result: PostResult
) -> tuple[list[AppliedRow], set[int]]:
    """Apply `rows` to one user's `history` in place, and count them in `result`.

    Return the applied rows, and the row numbers of the retries.
    """
    matches, applied_rows, retry_row_numbers = upsert.match_rows(rows, history), [], set()
    for row in rows:
        if row.row_number not in matches:
            history.append(upsert.record_post(upsert.merge_row({}, row), row, revision, {}))
            applied_rows.append((row, history[-1]))
            result.new += 1
            continue
        is_retry = all(upsert.is_retry(row, history[index]) for index in matches[row.row_number])
        is_updated = False
        for index in matches[row.row_number]:
            merged_booking = upsert.merge_row(history[index], row)
            is_updated |= merged_booking != history[index]
            if merged_booking != history[index] or not is_retry:
                history[index] = upsert.record_post(merged_booking, row, revision, history[index])
                applied_rows.append((row, history[index]))
        if is_retry:
            retry_row_numbers.add(row.row_number)
        result.updated += is_updated
        result.unchanged += not is_updated
    return applied_rows, retry_row_numbers


def _find_consent_statements(user: Record, rows: list[PostedRow], retry_row_numbers: set[int]) -> Record:
    """Return the consent values in `rows` for `user`, with their dates.

    Within a post a refusal takes precedence, and a row in `retry_row_numbers` never restores consent.
    """
    statements: Record = {}
    for column in consent.find_consent_value_columns(name for row in rows for name in row.values):
        statement_rows = [row for row in rows if column in row.values]
        refusal_rows = [row for row in statement_rows if not consent.is_contact_permitted(column, row.values[column])]
        effective_rows = refusal_rows or statement_rows
        is_withdrawal = refusal_rows and consent.is_contact_permitted(column, user.get(column))
        if is_withdrawal or any(row.row_number not in retry_row_numbers for row in effective_rows):
            value = effective_rows[-1].values[column]
            statements |= {column: value, consent.get_date_column(column): consent.create_timestamp()}
    return statements


def _update_user(user: Record, applied_rows: list[AppliedRow], statements: Record) -> Record:
    """Return `user` with the name and metadata of `applied_rows`. Consent is taken only from `statements`."""
    for row, _ in applied_rows:
        metadata = _get_metadata(row, "user")
        metadata |= dict.fromkeys(consent.find_consent_value_columns(metadata))
        user = _update_node(user, {"user_name": row.names.get("user_name")} | metadata)
    return derive_user_columns(user | statements)


def _update_component(component: str, node: Record, row: PostedRow) -> Record:
    """Return `node` with the `component` metadata of `row`. An existing name is retained, because users share nodes."""
    name_columns = [component, "stated_country"] if component == "destination" else [component]
    names = {name: row.names[name] for name in name_columns if row.names.get(name)}
    updated_node = _update_node(names | node, _get_metadata(row, component))
    if component == "destination" and updated_node != node:
        location_inputs = map(updated_node.get, entities.LOCATION_INPUT_COLUMNS[1:])
        location = entities.locate_destination(node["destination_id"], *location_inputs)
        updated_node |= dict(zip(entities.LOCATION_COLUMNS, location, strict=True))
    return {name: value for name, value in updated_node.items() if value is not None}


def _update_node(node: Record, values: Record) -> Record:
    """Return `node` with the non-null `values`. The existing values of a `listed` node take precedence."""
    values = {name: value for name, value in values.items() if value is not None}
    return values | node if "listed" in node else node | values


def _get_metadata(row: PostedRow, node_type: str) -> Record:
    return {name: row.values[name] for name in tables.get_metadata_columns(row.values, node_type)}


def _check_metadata_name_count(writer: Writer, bookings: Iterable[PostedBooking]) -> None:
    """Raise `BadInputError` if new metadata names in `bookings` make the store exceed `MAX_METADATA_COUNT`."""
    if posted_names := {name for booking in bookings for name in booking.metadata}:
        stored_names = set(
            tables.get_metadata_columns(name for names in writer.state.columns.values() for name in names)
        )
        new_names = sorted(posted_names - stored_names)
        require(
            not new_names or len(stored_names) + len(new_names) <= MAX_METADATA_COUNT,
            f"After a post the store may have at most {MAX_METADATA_COUNT} metadata names. It has {len(stored_names)}, "
            f"and this post adds {len(new_names)}: {', '.join(new_names[:3])}. Nothing was stored.",
        )
