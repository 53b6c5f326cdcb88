"""Publishing of recommendations as nodes, versioned by `edition`. The store node has the current `edition`."""

import pickle
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np
import pandas as pd

from travelrec import tables
from travelrec.arrow_tables import from_frame
from travelrec.stores.neo4j import cypher, graph
from travelrec.stores.neo4j.bolt import QueryRunner
from travelrec.stores.neo4j.cypher import STORE_NODE, UNWIND_ROWS, format_cell, format_node, format_properties
from travelrec.stores.neo4j.fence import Fence, TransactionFunction, run_sequentially

# Old plus new recommendations that one transaction can replace within a heap of 1 GB.
MAX_TRANSACTION_RECOMMENDATIONS = 150_000
_DISPLAY_COLUMNS = ("destination_id", "destination", "country", "accommodation", "transport", *tables.OFFER_COLUMNS)
# The properties of a recommendation node. The other columns are on its user and trip nodes.
NODE_COLUMNS = ("rank", "score", "confidence", "reason", "model", *_DISPLAY_COLUMNS)
_COMPONENT_ID_COLUMNS = ("destination_id", "accommodation_id", "transport_id")
_WRITTEN_COLUMNS = list(dict.fromkeys(["user_id", "trip_id", *_COMPONENT_ID_COLUMNS, *NODE_COLUMNS]))

# A trip that is recommended without its transport may have no booking. Its node is created here, without `_load`.
_CREATE_TRIPS = f"""{UNWIND_ROWS} OPTIONAL MATCH {format_node("trips", format_cell("trip_id"), "existing")}
    WITH i WHERE existing IS NULL
    CREATE {format_node("trips", format_cell("trip_id"), "t")} SET t += {format_properties(_COMPONENT_ID_COLUMNS)}
    WITH t {cypher.format_component_links("t")}"""
_MATCH_OTHER_EDITIONS = "MATCH (r:TravelrecRecommendation) WHERE r.edition < $edition OR r.edition > $edition"
_MATCH_BY_USERS = (
    f"UNWIND $users AS key MATCH {format_node('users', 'key', '')}-[:IS_OFFERED]->(r:TravelrecRecommendation)"
)
_READ_DIGESTS = """MATCH (r:TravelrecRecommendation) WHERE r._digest IS NOT NULL AND r.edition = $edition
    MATCH (u:TravelrecUser)-[:IS_OFFERED]->(r) RETURN collect(u.user_id), collect(r._digest)"""
_COUNT_RECOMMENDATIONS = "MATCH (r:TravelrecRecommendation) RETURN count(r)"
_INCREMENT_PATCH_COUNT = f"MATCH (s:{STORE_NODE}) SET s.patches = coalesce(s.patches, 0) + 1"


def publish_recommendations(fence: Fence, batches: Iterable[pd.DataFrame], max_row_count: int) -> int:
    """Make `batches` the current edition, and return the row count.

    `batches` have at most `max_row_count` rows in total, and no user's list spans two batches.
    """
    previous_count = fence.run_query(_COUNT_RECOMMENDATIONS)[0][0]
    batches = map(_add_digests, batches)
    if max_row_count + previous_count <= MAX_TRANSACTION_RECOMMENDATIONS:
        batch_list = list(batches)  # The driver may retry the transaction.
        fence.run_transaction(
            lambda run_query: _replace_edition(run_query, partial(run_sequentially, run_query), batch_list)
        )
        return sum(map(len, batch_list))
    with TemporaryFile() as file:
        buffer = _ReplayBuffer(file)
        if not _update_changed_lists(fence, buffer.record_batches(batches), previous_count):
            all_batches = chain(buffer.replay_batches(), batches)
            return _replace_edition(fence.run_query, fence.run_parallel_transactions, all_batches)
        return buffer.row_count


def delete_recommendations(run_query: QueryRunner, user_ids: list[str], destination_ids: list[str]) -> None:
    """Delete the recommendations for each pair in `zip(user_ids, destination_ids)`, in `run_query`'s transaction."""
    match_clause = f"""UNWIND range(0, size($users) - 1) AS i
        MATCH {format_node("users", "$users[i]", "")}-[:IS_OFFERED]->(r:TravelrecRecommendation)
        WHERE r.destination_id = $destinations[i]"""
    query = cypher.format_recommendation_deletion(match_clause)
    cypher.run_until_zero(run_query, query, users=user_ids, destinations=destination_ids)
    # "withdrawn" equals no computed digest, so the next publish rewrites the lists of `user_ids`.
    run_query(f"{_MATCH_BY_USERS} SET r._digest = 'withdrawn'", users=user_ids)
    run_query(_INCREMENT_PATCH_COUNT)


def _add_digests(batch: pd.DataFrame) -> pd.DataFrame:
    """Add `_digest` to `batch`: in the first row of each list, a hash of the list that detects unchanged lists."""
    batch, first_rows = batch[_WRITTEN_COLUMNS], np.flatnonzero(batch["rank"] == 1)
    digests = np.full(len(batch), None)
    hash_sums = np.add.reduceat(pd.util.hash_pandas_object(batch, index=False).to_numpy(), first_rows)
    digests[first_rows] = [f"{digest:x}" for digest in hash_sums.tolist()]
    return batch.assign(_digest=pd.array(digests, dtype="str"))


def _update_changed_lists(fence: Fence, batches: Iterator[pd.DataFrame], previous_count: int) -> bool:
    """Replace only the lists that differ from `batches`, in one transaction, and return True.

    `previous_count` is the number of published rows. Return False without writing if no list has a digest, or as soon
    as the changed rows exceed `MAX_TRANSACTION_RECOMMENDATIONS`.
    """
    edition = fence.run_query(f"MATCH (s:{STORE_NODE}) RETURN s.edition")[0][0]
    user_ids, digests = (
        pd.Series(values, dtype="str") for values in fence.run_query(_READ_DIGESTS, edition=edition)[0]
    )
    if user_ids.empty:
        return False
    is_unchanged, changed_batches = np.zeros(len(user_ids), bool), []
    for batch in batches:
        digest_indices = tables.find_indices(batch["_digest"].dropna(), digests)
        unchanged_indices = digest_indices[digest_indices >= 0]
        is_unchanged[unchanged_indices] = True
        changed_batches.append(batch[~tables.is_in(batch["user_id"], user_ids.take(unchanged_indices))])
        if 2 * sum(map(len, changed_batches)) > MAX_TRANSACTION_RECOMMENDATIONS:
            return False
    if sum(map(len, changed_batches)) + previous_count * (1 - is_unchanged.mean()) > MAX_TRANSACTION_RECOMMENDATIONS:
        return False

    def replace_lists(run_query: QueryRunner) -> None:
        query = cypher.format_recommendation_deletion(_MATCH_BY_USERS)
        cypher.run_until_zero(run_query, query, users=user_ids[~is_unchanged].tolist())
        run_sequentially(run_query, _iterate_create_functions(run_query, changed_batches, edition))
        run_query(_INCREMENT_PATCH_COUNT)

    fence.run_transaction(replace_lists)
    _delete_other_editions(fence.run_query, edition)
    return True


def _replace_edition(
    run_query: QueryRunner,
    run_functions: Callable[[Iterable[TransactionFunction]], None],
    batches: Iterable[pd.DataFrame],
) -> int:
    """Write `batches` as a new edition, make it current, delete all other editions, and return the row count."""
    edition = secrets.token_hex(8)
    run_functions(_iterate_create_functions(run_query, batches, edition))
    run_query(f"MATCH (s:{STORE_NODE}) SET s.edition = $edition", edition=edition)
    _delete_other_editions(run_query, edition)
    return run_query(_COUNT_RECOMMENDATIONS)[0][0]


def _iterate_create_functions(
    run_query: QueryRunner, batches: Iterable[pd.DataFrame], edition: str
) -> Iterator[TransactionFunction]:
    """Yield functions that create the nodes for `batches`. Missing trips are created eagerly with `run_query`."""
    for batch in batches:
        trips = from_frame(batch[["trip_id", *_COMPONENT_ID_COLUMNS]].drop_duplicates("trip_id"))
        for parameters in cypher.iterate_batch_parameters(trips):
            run_query(_CREATE_TRIPS, **parameters)
        for start in range(0, len(batch), cypher.BATCH_SIZE):
            yield partial(_create_recommendations, rows=batch.iloc[start : start + cypher.BATCH_SIZE], edition=edition)


def _create_recommendations(run_query: QueryRunner, rows: pd.DataFrame, edition: str) -> None:
    columns = tables.get_non_null_columns(rows[[*NODE_COLUMNS, "_digest"]])
    table = from_frame(rows[["user_id", "trip_id", *columns]])
    pattern = f"(:TravelrecRecommendation {format_properties(columns, 'edition: $_edition')})"
    query = f"{cypher.UNWIND_USER_TRIP_ROWS} CREATE (u)-[:IS_OFFERED]->{pattern}-[:OF]->(t)"
    row_parameters = cypher.build_row_parameters(table.select(columns))
    run_query(query, _edition=edition, **cypher.build_user_trip_parameters(table), **row_parameters)


def _delete_other_editions(run_query: QueryRunner, edition: str) -> None:
    cypher.run_until_zero(run_query, cypher.format_recommendation_deletion(_MATCH_OTHER_EDITIONS), edition=edition)
    graph.delete_orphans(run_query)


class _ReplayBuffer:
    """Saves consumed batches in `file`, so that they can be iterated again."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._batch_count = 0
        self.row_count = 0

    def record_batches(self, batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Yield `batches`, saving each batch to the file first."""
        for batch in batches:
            pickle.dump(batch, self._file)
            self._batch_count += 1
            self.row_count += len(batch)
            yield batch

    def replay_batches(self) -> Iterator[pd.DataFrame]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._batch_count))
