"""Requires confirmation to switch away from a non-empty store, or to load into another workspace's Neo4j graph."""

from contextlib import closing, suppress

from travelrec.errors import Question, TravelrecError, UnsettledError
from travelrec.home.directory import WorkspaceDirectory
from travelrec.model import serialization
from travelrec.stores.state import State
from travelrec.text import format_count


def bind_store(directory: WorkspaceDirectory, is_load: bool, is_confirmed: bool) -> None:
    """Run `check_store` unless `is_confirmed`, then save the store address in workspace.json.

    `is_load` is whether the command loads data. The caller must hold the workspace lock.
    """
    if not is_confirmed:
        check_store(directory, is_load)
    saved_store = directory.read_setting("store", {})
    if not _is_address_saved(directory) or (is_load and saved_store.get("is_load_unconfirmed")):
        is_load_unconfirmed = not (is_load or is_confirmed) and _is_foreign_graph(directory)
        values = {"is_load_unconfirmed": is_load_unconfirmed, "identity": saved_store.get("identity")}
        directory.write_setting("store", directory.store_address | values)


def save_store_identity(directory: WorkspaceDirectory) -> None:
    """Save the Neo4j graph's identity after a load, so that the graph is recognised under another URI."""
    if directory.uri != "sqlite":
        with suppress(TravelrecError):
            directory.write_setting(
                "store", directory.read_setting("store", {}) | {"identity": directory.store.get_state().identity}
            )


def check_store(directory: WorkspaceDirectory, is_load: bool, backup_state: State | None = None) -> None:
    """Raise `UnsettledError` on a switch from a non-empty store, or if `is_load` and the graph is another workspace's.

    `backup_state` is the store state of the backup that is being restored, if any.
    """
    if not _is_address_saved(directory) and (previous_store := _describe_previous_store(directory, backup_state)):
        cause = (
            f"This workspace uses {previous_store}, which {directory.store.name} would replace. Nothing was changed."
        )
        remedy = (
            "To move the data, run `travelrec backup FILE` and then `travelrec restore FILE --neo4j URI`. "
            "To switch stores without moving the data, add --yes to load, train or restore."
        )
        raise UnsettledError(Question("confirm", cause, remedy))
    if is_load and _is_foreign_graph(directory):
        user_count_text = format_count(directory.store.get_row_counts()["users"], "user")
        cause = f"{directory.store.name} has {user_count_text} from another workspace. Nothing was changed."
        raise UnsettledError(
            Question("confirm", cause, "To add data to this store, load with --yes. Or use that workspace's --home.")
        )


def _is_address_saved(directory: WorkspaceDirectory) -> bool:
    return directory.store_address.items() <= ({"database": None} | directory.read_setting("store", {})).items()


def _is_foreign_graph(directory: WorkspaceDirectory) -> bool:
    """Return whether the store is a non-empty Neo4j graph that this workspace has never loaded into."""
    saved_store = directory.read_setting("store", {})
    if directory.uri == "sqlite" or (
        (_is_address_saved(directory) or _is_same_graph_at_new_uri(directory))
        and not saved_store.get("is_load_unconfirmed")
    ):
        return False
    return any(directory.store.get_row_counts().values())


def _is_same_graph_at_new_uri(directory: WorkspaceDirectory) -> bool:
    """Return whether the store is the saved graph under another URI, by the saved identity or the model's version."""
    if "sqlite" in (directory.uri, directory.read_setting("store", {}).get("uri", "sqlite")):
        return False
    with suppress(TravelrecError):
        identity = directory.store.get_state().identity
        if identity == directory.read_setting("store", {}).get("identity"):
            return True
        return serialization.load_facts(directory.model_path).version.startswith(f"{identity}:")
    return False


def _describe_previous_store(directory: WorkspaceDirectory, backup_state: State | None) -> str | None:
    """Return the saved store's name and row counts, or None if switching stores loses no data."""
    saved_store = directory.read_setting("store", {})
    uri = saved_store.get("uri", "sqlite")
    if uri == directory.uri == "sqlite" or _is_same_graph_at_new_uri(directory):
        return None
    try:
        with closing(directory.open_store(uri, saved_store.get("database"))) as store:
            state, counts = store.get_state(), store.get_row_counts()
    except TravelrecError:
        return f"the store at {uri}"
    new_state = backup_state or directory.store.get_state()
    if not any(counts.values()) or (state.identity, state.revision) == (new_state.identity, new_state.revision):
        return None
    return (
        f"{store.name}, with {format_count(counts['users'], 'user')} and {format_count(counts['bookings'], 'booking')}"
    )
