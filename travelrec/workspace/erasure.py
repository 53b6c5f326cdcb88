"""Erases one user from a workspace's files and stores, and adds the tombstones that exclude them from later loads."""

from travelrec.errors import NotFoundError
from travelrec.home.directory import WorkspaceDirectory
from travelrec.stores.state import compute_fingerprint
from travelrec.stores.tombstones import Tombstones, compute_user_fingerprints
from travelrec.stores.writer import open_writer
from travelrec.text import slugify
from travelrec.workspace import file_erasure, user_identity


def erase_user(directory: WorkspaceDirectory, id_or_name: str) -> str:
    """Erase the user `id_or_name` and return their id. The caller must hold the workspace lock.

    The active store is written last. Until then `id_or_name` still resolves, so an interrupted call can be repeated.
    """
    stores = directory.list_stores()
    try:
        identity = user_identity.find_identity(directory, id_or_name)
    except NotFoundError:
        for store in stores:  # A previous call may have failed at this step.
            store.purge_deleted_rows()
        tombstones = Tombstones(directory.store.get_state())
        if tombstones.has_id(id_or_name) or tombstones.may_match_id(slugify(id_or_name)):
            return id_or_name
        raise
    file_erasure.erase_from_files(directory, identity.matches_id, identity.matches_row)
    for store in reversed(stores):
        with open_writer(store, None) as writer:
            state = writer.state
            writer.remove_users([identity.user_id])
            writer.erase_from_journal(identity.matches_id)
            fingerprints = compute_user_fingerprints(
                state, identity.user_id, identity.name_key, identity.nationalities, identity.genders
            )
            fingerprints |= {compute_fingerprint(user_id, state.identity) for user_id in identity.previous_ids}
            has_other_pending_erasures = file_erasure.has_pending_erasures(directory, state)
            state.add_tombstones(fingerprints, state.identity)
    if not has_other_pending_erasures:
        file_erasure.save_checkpoint(directory, state)
    for store in stores:
        store.purge_deleted_rows()
    return identity.user_id
