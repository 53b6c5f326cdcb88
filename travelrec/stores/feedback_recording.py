"""Recording of a user's feedback on a destination, and of a reviewer's judgement of a recommendation."""

from contextlib import suppress
from datetime import date
from functools import cache

from travelrec.arrow_tables import Record, get_distinct_values
from travelrec.errors import BadInputError, NotFoundError
from travelrec.stores.destination_lookup import find_destination, read_destination_lookup
from travelrec.stores.feedback import STATUS_BY_VERDICT, Entry, parse_entries, serialize_entries
from travelrec.stores.refusals import PlaceIndex
from travelrec.stores.writer import Writer
from travelrec.tables import FeedbackVerdict, Judgement
from travelrec.text import format_place_label


def record_feedback(writer: Writer, user: Record, destination_name: str, verdict: FeedbackVerdict) -> str:
    """Replace the feedback of `user` on `destination_name` with `verdict`, and return a confirmation message."""
    destination = find_destination(writer.store, destination_name)
    entries = _put_entry(writer, user, "feedback", destination, destination_name, verdict)
    label = _format_label(destination)
    if verdict == "no":
        writer.users_with_refusals.add(user["user_id"])
        return f"{user['user_id']} will not be offered {label}."
    message = f"{user['user_id']} {'is interested in' if verdict == 'yes' else 'has no feedback on'} {label}."
    place_lookup = PlaceIndex([destination])
    if refusals := [entry for entry in entries if entry.is_refusal and place_lookup.find_refused_rows(*entry[:3])]:
        area_name = refusals[0].destination or refusals[0].destination_id
        return f"{message} Their refusal of {area_name} still covers it."
    return message


def record_judgement(writer: Writer, user: Record, destination_name: str, judgement: Judgement) -> None:
    """Replace the stored judgement of recommending `destination_name` to `user` with `judgement`."""
    destination = find_destination(writer.store, destination_name)
    _put_entry(writer, user, "judgements", destination, destination_name, judgement)


def reresolve_refusals(writer: Writer) -> None:
    """Extend each refusal to the destination that its `input_name` resolves to, after an undo changed the aliases."""
    cells = writer.store.read_table("users", columns=["feedback"])
    user_ids = get_distinct_values(cells.filter(cells["feedback"].is_valid()), "user_id")
    resolve_name = cache(read_destination_lookup(writer.store, writer.state.aliases).find_record)
    updated_users = []
    for user in writer.store.read_records("users", user_ids):
        entries = {entry.destination_id: entry for entry in parse_entries(user["feedback"])}
        for entry in [entry for entry in entries.values() if entry.is_refusal and entry.input_name]:
            with suppress(BadInputError, NotFoundError):
                destination = resolve_name(entry.input_name)
                resolved_entry = Entry(
                    destination["destination_id"],
                    destination.get("destination"),
                    destination.get("country"),
                    *entry[3:],
                )
                entries.setdefault(resolved_entry.destination_id, resolved_entry)
        if (cell := serialize_entries(entries.values())) != user["feedback"]:
            updated_users.append(user | {"feedback": cell})
    writer.put_rows("users", updated_users)


def _put_entry(
    writer: Writer,
    user: Record,
    column: str,
    destination: Record,
    input_name: str,
    verdict: FeedbackVerdict | Judgement,
) -> list[Entry]:
    """Write `verdict` on `destination` to `column` of `user`, and return the resulting entries of that column."""
    destination_ids = destination["destination_id"], destination.get("place")
    stored_entries = parse_entries(user.get(column))
    entries = [entry for entry in stored_entries if entry.destination_id not in destination_ids]
    if verdict != "clear":
        new_entry = Entry(
            destination_id=destination["destination_id"],
            destination=destination.get("destination"),
            country=destination.get("country"),
            date=date.today().isoformat(),
            status=STATUS_BY_VERDICT[verdict],
            is_refusal=verdict in ("no", "down"),
            revision=writer.change.id,
            input_name=input_name,
        )
        duplicates = (entry for entry in stored_entries if entry._replace(revision=new_entry.revision) == new_entry)
        entries.append(next(duplicates, new_entry))
    if serialize_entries(entries) != user.get(column):
        writer.put_rows("users", [user | {column: serialize_entries(entries)}])
    writer.change.description = f"{verdict} for {_format_label(destination)}"
    writer.change.user_id = user["user_id"]
    writer.change.keeps_model_current = True
    return entries


def _format_label(destination: Record) -> str:
    return format_place_label(
        destination.get("destination") or destination["destination_id"], destination.get("country")
    )
