"""Stateful tests: random sequences of all kinds of write, compared with the reference model after each step."""

import itertools
from collections import Counter
from copy import deepcopy

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.stores.reference_model import ReferenceModel
from travelrec import Workspace
from travelrec.stores import writer
from travelrec.stores.neo4j import transaction

KEY_COLUMNS = ["booking_id", "user_id", "destination_id", "start_date"]
BOOKING_VALUES = {
    "accommodation": ["Ritz", "Inn", None],
    "accommodation_cost": ["100", "250", None],
    "rating": ["2", "5", None],
    "status": ["Confirmed", "Cancelled", None],
}
AVAILABILITY_VALUES = {"places_left": ["0", "4", None], "status": ["On sale", "Sold out", None]}
CONSENT_COLUMN = "user_marketing_consent"
LISTED_USERS = ["ann", "bo", "cy"]
USERS = [*LISTED_USERS, "di"]  # The last user appears only in bookings.
DESTINATIONS = ["Lima", "Oslo"]
EMPTY_BOOKING = dict.fromkeys([*KEY_COLUMNS, *BOOKING_VALUES, CONSENT_COLUMN, "posted"])
# Each step draws its operation from this list, so that a short sequence covers most kinds.
OPERATIONS = [
    *["post_booking", "undo_any_change"] * 3,
    *["load_new_bookings", "load_changed_export", "load_catalog", "undo_last_load", "record_feedback"] * 2,
    *["replace_bookings", "load_consent", "load_searches", "create_backup", "restore_backup", "forget_user"],
]


def to_records(table, columns):
    cells = table.reindex(columns=columns).astype(object)
    return cells.where(cells.notna(), None).to_dict("records")


class StoreStateMachine(RuleBasedStateMachine):
    """Applies random operations to `workspace` and to a `ReferenceModel`.

    Each booking has a unique start year, which identifies it in the model. Booking ids are reused or missing.
    """

    def __init__(self, workspace):
        super().__init__()
        self.workspace, self.model = workspace, ReferenceModel()
        self.years, self.sequence_numbers = itertools.count(1900), itertools.count()
        self.backup_path, self.backed_up_rows = workspace.home.with_suffix(".zip"), None

    @initialize(random=st.randoms(use_true_random=True))
    def create_users(self, random):
        self.random = random
        self.workspace.load(pd.DataFrame({"user_id": LISTED_USERS}), kind="users", yes=True)
        self.model.commit_change(1, "load", {})
        self.load_new_bookings()
        self.create_backup()

    @rule()
    def run_operation(self):
        getattr(self, self.random.choice(OPERATIONS))()

    def load_new_bookings(self):
        rows = [self.draw_booking(self.random.choice(["1", "2", None])) for _ in range(self.random.randint(2, 5))]
        new_rows = {("booking", row["user_id"], row["start_date"]): EMPTY_BOOKING | row for row in rows}
        self.load_bookings(rows, self.model.rows | new_rows)

    def load_changed_export(self):
        candidate_keys = [key for key, row in self.model.get_table("booking").items() if row["booking_id"]]
        columns = self.random.sample(list(BOOKING_VALUES), self.random.randint(1, 3))
        expected, rows = dict(self.model.rows), []
        for key in self.random.sample(candidate_keys, min(len(candidate_keys), self.random.randint(1, 4))):
            expected[key] = expected[key] | {name: self.random.choice(BOOKING_VALUES[name]) for name in columns}
            rows.append({name: expected[key][name] for name in (*KEY_COLUMNS, *columns)})
        if rows:
            self.load_bookings(rows, expected)

    def replace_bookings(self):
        if not (bookings := self.model.get_table("booking")):
            return
        retained_keys = self.random.sample(list(bookings), self.random.randint(1, len(bookings)))
        expected = {key: row for key, row in self.model.rows.items() if key not in bookings}
        expected |= {key: bookings[key] | {CONSENT_COLUMN: None} for key in retained_keys}
        rows = [{name: bookings[key][name] for name in (*KEY_COLUMNS, *BOOKING_VALUES)} for key in retained_keys]
        omitted_keys = [key for key in bookings if key[1] not in {row["user_id"] for row in rows}]
        if len(omitted_keys) == 1:  # Include its row with an invalid value, so that the row is rejected.
            rows.append(
                {name: bookings[omitted_keys[0]][name] for name in (*KEY_COLUMNS, *BOOKING_VALUES)}
                | {"accommodation_cost": "lots"}
            )
            expected[omitted_keys[0]] = bookings[omitted_keys[0]]
        self.load_bookings(rows, expected, replace=True, yes=True)

    def post_booking(self):
        """Post a new booking, or new values for a stored one. A booking created by a post may also change its year."""
        bookings_with_id = {key: row for key, row in self.model.get_table("booking").items() if row["booking_id"]}
        if bookings_with_id and self.random.random() < 0.7:
            key = self.random.choice(list(bookings_with_id))
            booking = {name: bookings_with_id[key][name] for name in KEY_COLUMNS} | self.draw_values()
            if booking["booking_id"].startswith("posted") and self.random.random() < 0.5:
                booking["start_date"] = f"{next(self.years)}-05-01"
        else:
            booking = self.draw_booking(self.random.choice([f"posted{next(self.sequence_numbers)}", None]))
            key = "booking", booking["user_id"], booking["start_date"]
        post = {name: value for name, value in booking.items() if value}
        metadata = (
            {CONSENT_COLUMN: self.random.choice(["yes", "no"])}
            if key[1] in LISTED_USERS and self.random.random() < 0.4
            else {}
        )
        stored_row = self.model.rows.get(key, EMPTY_BOOKING)
        body, expected = post | metadata, dict(self.model.rows)
        is_retry = (stored_row["posted"] or {}).get("body") == body
        if not is_retry or stored_row | body != stored_row:
            posted = (stored_row["posted"] or {}) | dict.fromkeys(body, next(self.sequence_numbers)) | {"body": body}
            expected[key] = stored_row | body | {"posted": posted}
        current_consent = self.model.rows.get(("consent", key[1], None), {}).get("value")
        if metadata and (not is_retry or (current_consent, metadata[CONSENT_COLUMN]) == ("yes", "no")):
            expected["consent", key[1], None] = {
                "value": metadata[CONSENT_COLUMN],
                "sequence_number": next(self.sequence_numbers),
            }
        self.assert_idempotent_write("post", expected, lambda: self.workspace.post([post | {"metadata": metadata}]))

    def load_consent(self):
        values = {user_id: self.random.choice(["yes", "no", None]) for user_id in self.random.sample(LISTED_USERS, 2)}
        expected = dict(self.model.rows)
        for user_id, value in values.items():
            previous = expected.get(("consent", user_id, None))
            is_repeat = previous and (previous["value"] == "yes") == (value == "yes")
            sequence_number = (
                previous["sequence_number"] if is_repeat else None if value == "yes" else next(self.sequence_numbers)
            )
            expected["consent", user_id, None] = {"value": value, "sequence_number": sequence_number}
        table = pd.DataFrame({"user_id": list(values), CONSENT_COLUMN: list(values.values())}, dtype="str")
        self.assert_idempotent_write("load", expected, lambda: self.workspace.load(table, kind="users"))

    def load_catalog(self):
        """Load two departures. An availability column that the table omits keeps its stored values."""
        columns, replace = (
            self.random.sample(list(AVAILABILITY_VALUES), self.random.randint(0, 2)),
            self.random.random() < 0.3,
        )
        departures = self.model.get_table("departure")
        expected, rows = {key: row for key, row in self.model.rows.items() if not (replace and key in departures)}, []
        for destination_id, start_date in self.random.sample(
            list(itertools.product("xyw", ["2040-06-01", "2040-07-01"])), 2
        ):
            row = {
                "destination_id": destination_id,
                "start_date": start_date,
                "accommodation_cost": self.random.choice(["500", "900"]),
            }
            rows.append(row | {name: self.random.choice(AVAILABILITY_VALUES[name]) for name in columns})
            key = "departure", None, (destination_id, start_date)
            expected[key] = departures.get(key, dict.fromkeys(AVAILABILITY_VALUES)) | rows[-1]
        table, mapping = pd.DataFrame(rows, dtype="str"), {name: name for name in columns}
        self.assert_idempotent_write(
            "load",
            expected,
            lambda: self.workspace.load(table, kind="catalog", mapping=mapping, replace=replace, yes=True),
        )

    def record_feedback(self):
        user_id = self.random.choice([user_id for user_id in LISTED_USERS if user_id not in self.model.erased_user_ids])
        destination, verdict = self.random.choice(DESTINATIONS), self.random.choice(["yes", "no", "no", "clear"])
        expected = {key: row for key, row in self.model.rows.items() if key != ("feedback", user_id, destination)}
        if verdict != "clear":
            entry = {
                "status": "Interested" if verdict == "yes" else "Not interested",
                "sequence_number": next(self.sequence_numbers),
            }
            previous = self.model.rows.get(("feedback", user_id, destination), {})
            expected["feedback", user_id, destination] = (
                previous if previous.get("status") == entry["status"] else entry
            )
        self.assert_idempotent_write(
            "feedback", expected, lambda: self.workspace.feedback(user_id, destination, verdict)
        )

    def load_searches(self):
        """Load searches as feedback. A search does not override a refusal, although it is later."""
        pairs = self.random.sample(list(itertools.product(LISTED_USERS, DESTINATIONS)), 3)
        expected = dict(self.model.rows)
        for user_id, destination in pairs:
            if expected.get(("feedback", user_id, destination), {}).get("status") != "Not interested":
                expected["feedback", user_id, destination] = {"status": "Search"}
        table = pd.DataFrame(pairs, columns=["user_id", "destination"]).assign(date="2045-01-20", status="Search")
        self.assert_idempotent_write("load", expected, lambda: self.workspace.load(table, kind="feedback"))

    def undo_last_load(self):
        if (target := self.model.find_last_load()) and target.id != 1:
            self.workspace.undo()
            self.model.undo_change(self.get_revision(), target)

    def undo_any_change(self):
        if targets := [
            change for change in self.model.list_retained_changes() if not change.is_undone and change.id != 1
        ]:
            target = self.random.choice(targets)
            self.workspace.undo(target.id)
            self.model.undo_change(self.get_revision(), target)

    def create_backup(self):
        self.workspace.backup(self.backup_path)
        self.backed_up_rows = deepcopy(self.model.rows)

    def restore_backup(self):
        self.workspace.restore(self.backup_path, yes=True)
        self.model.commit_change(self.get_revision(), "restore", deepcopy(self.backed_up_rows))

    def forget_user(self):
        if not self.model.erased_user_ids:
            user_id = self.random.choice([key[1] for key in self.model.get_table("booking")] or LISTED_USERS)
            self.workspace.forget(user_id)
            self.model.erase_user(user_id)

    def draw_values(self):
        return {name: self.random.choice(choices) for name, choices in BOOKING_VALUES.items()}

    def draw_booking(self, booking_id):
        key = booking_id, self.random.choice(USERS), self.random.choice("xyz"), f"{next(self.years)}-05-01"
        return dict(zip(KEY_COLUMNS, key, strict=True)) | self.draw_values()

    def get_revision(self):
        return self.workspace.store.get_state().revision

    def load_bookings(self, rows, expected, **options):
        losses, table = self.count_losses(self.model.drop_erased_rows(expected)), pd.DataFrame(rows, dtype="str")
        report = self.assert_idempotent_write("load", expected, lambda: self.workspace.load(table, **options))
        ignored_keywords = ("beside", CONSENT_COLUMN)
        assert losses == {
            description: change.count
            for description, change in report.changes.items()
            if not any(keyword in description for keyword in ignored_keywords)
        }

    def assert_idempotent_write(self, kind, expected, write):
        """Call `write` twice, and return the first result.

        Assert that a first call that changes `model.rows` to `expected` is logged, and that the second changes nothing.
        """
        revision, result = self.get_revision(), write()
        has_changed = self.model.drop_erased_rows(expected) != self.model.rows
        if has_changed or self.get_revision() != revision:
            assert self.get_revision() == revision + 1
            self.model.commit_change(revision + 1, kind, expected)
        state = self.workspace.store.get_state()
        write()
        assert self.workspace.store.get_state() == state
        return result

    def count_losses(self, expected):
        """Count the bookings and values that changing the model's rows to `expected` removes or overwrites."""
        bookings = self.model.get_table("booking")
        losses = Counter("bookings removed" for key in bookings if key not in expected)
        for key, name in itertools.product(bookings.keys() & expected.keys(), BOOKING_VALUES):
            if bookings[key][name] not in (None, expected[key][name]):
                losses[f"{name} {'changed' if expected[key][name] else 'dropped'}"] += 1
        return losses

    @invariant()
    def check_store(self):
        assert_matches_model(self.workspace, self.model)
        actual = self.workspace.changes()[["id", "kind", "is_undone"]].to_numpy().tolist()
        retained_changes = self.model.list_retained_changes()[::-1]
        assert actual == [[change.id, change.kind, change.is_undone] for change in retained_changes]

    def teardown(self):
        """Assert that a backup of the final state restores into a new SQLite workspace."""
        self.create_backup()
        home = self.workspace.home.with_name(f"copy{self.random.random()}")
        with Workspace(home, "sqlite") as restored_workspace:
            restored_workspace.restore(self.backup_path)
            assert_matches_model(restored_workspace, self.model)


def assert_matches_model(workspace, model):
    """Assert that the exports and row counts of `workspace` match `model`."""

    def assert_same_rows(actual, expected, columns):
        assert sorted(to_records(actual, columns), key=str) == sorted(
            ({name: row[name] for name in columns} for row in expected), key=str
        )

    bookings, departures = (list(model.get_table(table).values()) for table in ("booking", "departure"))
    assert_same_rows(workspace.export(), bookings, [*KEY_COLUMNS, *BOOKING_VALUES])
    assert_same_rows(
        workspace.export("catalog"),
        departures,
        ["destination_id", "start_date", "accommodation_cost", *AVAILABILITY_VALUES],
    )
    feedback = [
        row | {"user_id": user_id, "destination": destination}
        for (_, user_id, destination), row in model.get_table("feedback").items()
    ]
    assert_same_rows(workspace.export("feedback"), feedback, ["user_id", "destination", "status"])
    user_ids = {*LISTED_USERS, *(row["user_id"] for row in bookings)} - model.erased_user_ids
    users = [
        {"user_id": user_id, CONSENT_COLUMN: model.rows.get(("consent", user_id, None), {}).get("value")}
        for user_id in user_ids
    ]
    assert_same_rows(workspace.export("users"), users, ["user_id", CONSENT_COLUMN])

    store = workspace.store
    counts = store.get_row_counts()
    assert counts == store.read_snapshot(store._count_rows)
    listed_trips = {(row["destination_id"], None) for row in departures}
    booked_trips = {(row["destination_id"], row["accommodation"]) for row in bookings}
    visited_trips = {(row["destination_id"], row["accommodation"]) for row in bookings if row["status"] != "Cancelled"}
    assert counts["trips"] == len(booked_trips | listed_trips)
    assert counts["destinations"] == len({destination_id for destination_id, _ in booked_trips | listed_trips})
    assert counts["accommodations"] == len({accommodation for _, accommodation in booked_trips} - {None})
    unvisited_count = store.read_frame("trips", columns=["unvisited"])["unvisited"].count()
    assert unvisited_count == len(booked_trips - visited_trips - listed_trips)


def run_sequences(create_workspace, example_count, step_count=20):
    machine_settings = settings(max_examples=example_count, stateful_step_count=step_count, phases=[Phase.generate])
    run_state_machine_as_test(lambda: StoreStateMachine(create_workspace()), settings=machine_settings)


def test_random_writes_match_model_on_sqlite(tmp_path_factory):
    run_sequences(lambda: Workspace(tmp_path_factory.mktemp("sequence") / "home"), example_count=4)


@pytest.mark.parametrize("max_transaction_rows", [0, 1000])
def test_random_writes_match_model_on_neo4j(neo4j_workspace, run_cypher, monkeypatch, max_transaction_rows):
    monkeypatch.setattr(transaction, "MAX_TRANSACTION_ROWS", max_transaction_rows)
    monkeypatch.setattr(writer, "WRITE_BATCH_ROWS", 8)

    def reset_workspace():
        run_cypher("MATCH (n) DETACH DELETE n")
        return neo4j_workspace

    run_sequences(reset_workspace, example_count=1)
