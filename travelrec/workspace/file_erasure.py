"""Erases users from a workspace's files, and keeps those files consistent with the store's tombstones.

The setting "forgotten" in workspace.json is a checkpoint: the store's identity and tombstone count when the files were
last consistent with the store. The checkpoint becomes outdated when, for example, another workspace erases a user.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from travelrec.errors import CorruptModelError
from travelrec.evaluation import result
from travelrec.files import read_json, report_corruption, write_json
from travelrec.home.directory import WorkspaceDirectory
from travelrec.model import serialization
from travelrec.stores.state import State
from travelrec.stores.tombstones import Tombstones, split_derived_id
from travelrec.text import slugify
from travelrec.workspace import rejected_rows
from travelrec.workspace.rejected_rows import RejectedRow

_CHECKPOINT_SETTING = "forgotten"


def erase_from_files(
    directory: WorkspaceDirectory, is_erased_id: Callable[[str], bool], is_erased_row: Callable[[RejectedRow], bool]
) -> None:
    """Remove rejected rows by `is_erased_row`, and users of the models, evaluation and report by `is_erased_id`."""
    rejected_rows.remove_rows(directory, is_erased_row)
    _erase_from_models(directory, is_erased_id)
    _erase_from_evaluation(directory, is_erased_id)
    _erase_from_report(directory, is_erased_id)


def has_pending_erasures(directory: WorkspaceDirectory, state: State) -> bool:
    """Return whether `state` has tombstones that may not have been applied to the files in `directory`."""
    return bool(state.tombstones) and directory.read_setting(_CHECKPOINT_SETTING, None) != _build_checkpoint(state)


def apply_pending_erasures(directory: WorkspaceDirectory, state: State) -> None:
    """Erase every user with a tombstone in `state` from the files in `directory`, unless the checkpoint is current."""
    if not has_pending_erasures(directory, state):
        return
    tombstones = Tombstones(state)

    def is_erased_row(row: RejectedRow) -> bool:
        if not row.user_id:
            return any(map(tombstones.has_name, map(slugify, row.cells)))
        is_derived_id = tombstones.has_name(split_derived_id(row.user_id)[0])
        return tombstones.has_id(row.user_id) or (
            is_derived_id and not directory.store.read_records("users", [row.user_id])
        )

    erase_from_files(directory, tombstones.has_id, is_erased_row)
    save_checkpoint(directory, state)


@contextmanager
def erase_users_after_save(directory: WorkspaceDirectory, state_at_read: State) -> Iterator[None]:
    """Apply any tombstones newer than `state_at_read` to the files that the `with` block saves."""
    if (state := directory.store.get_state()).tombstones != state_at_read.tombstones:
        reset_checkpoint(directory)  # Reset first, so that the erasures stay pending if this process is killed.
    yield
    apply_pending_erasures(directory, state)


def save_checkpoint(directory: WorkspaceDirectory, state: State) -> None:
    """Record that all tombstones of `state` have been applied to the files in `directory`."""
    directory.write_setting(_CHECKPOINT_SETTING, _build_checkpoint(state))


def reset_checkpoint(directory: WorkspaceDirectory) -> None:
    """Mark all tombstones as pending for the files in `directory`."""
    directory.write_setting(_CHECKPOINT_SETTING, None)


def _build_checkpoint(state: State) -> list:
    return [state.identity, state.tombstone_count]


def _build_mask(predicate: Callable[[str], bool], user_ids: list[str]) -> np.ndarray:
    return np.fromiter(map(predicate, user_ids), bool, len(user_ids))


def _erase_from_models(directory: WorkspaceDirectory, is_erased_id: Callable[[str], bool]) -> None:
    for path in directory.list_model_paths():
        try:
            model = serialization.load_model(path)
        except CorruptModelError:
            if path == directory.model_path:
                raise
            path.unlink()  # A corrupt inactive model is unusable, and may still contain the user.
            continue
        if (is_erased := _build_mask(is_erased_id, model.user_ids.to_pylist())).any():
            serialization.save_model(model.remove_users(is_erased), path)


def _erase_from_evaluation(directory: WorkspaceDirectory, is_erased_id: Callable[[str], bool]) -> None:
    ranks = result.load_ranks(directory.evaluation_directory)
    if ranks is not None and (is_erased := _build_mask(is_erased_id, ranks["user_id"].tolist())).any():
        result.save_ranks(directory.evaluation_directory, ranks[~is_erased])


def _erase_from_report(directory: WorkspaceDirectory, is_erased_id: Callable[[str], bool]) -> None:
    if not (report := read_json(directory.report_path)):
        return
    with report_corruption(directory.report_path):
        report["mixed_ages"] = {
            user_id: ages for user_id, ages in report["mixed_ages"].items() if not is_erased_id(user_id)
        }
        name_pairs = report.get("name_pairs", {}).items()
        report["name_pairs"] = {ids: names for ids, names in name_pairs if not any(map(is_erased_id, ids.split()))}
        for change in report.get("changes", {}).values():
            change["examples"] = [example for example in change["examples"] if not is_erased_id(example["user_id"])]
    write_json(directory.report_path, report)
