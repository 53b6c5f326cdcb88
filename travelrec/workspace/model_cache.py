"""An in-memory cache of a saved model, invalidated when its file or the store's catalog changes."""

import threading
from pathlib import Path

from travelrec import tables
from travelrec.data import dataset
from travelrec.errors import NoModelError, require
from travelrec.model import serialization
from travelrec.model.trained import Model
from travelrec.serving.availability.departures import Departures
from travelrec.serving.recommender import Recommender
from travelrec.stores.base import Store
from travelrec.stores.references import read_unvisited_trips


class ModelCache:
    """Caches the model at `path` for all threads. `missing_message` is the error message if the file is missing."""

    def __init__(self, path: Path, missing_message: str) -> None:
        self._path, self._missing_message = path, missing_message
        self._lock = threading.Lock()
        self._model_entry: tuple[tuple, Model] | None = None
        self._recommender_entry: tuple[tuple, Recommender] | None = None

    def get_recommender(self, store: Store) -> Recommender:
        """Return a recommender over the current trips of `store`, which may have changed since training."""
        state = store.get_state()
        user_columns = tables.get_metadata_columns(state.columns.get("users", ()))
        with self._lock:
            try:
                file_status = self._path.stat()
            except FileNotFoundError:
                raise NoModelError(self._missing_message) from None
            file_key = file_status.st_ino, file_status.st_mtime_ns
            cache_key = file_key, state.identity, state.catalog_token, user_columns, state.aliases
            if not self._model_entry or self._model_entry[0] != file_key:
                self._model_entry = file_key, serialization.load_model(self._path)
            if not self._recommender_entry or self._recommender_entry[0] != cache_key:
                model = self._model_entry[1]
                if model.facts.version != state.version:
                    require(
                        store.get_row_counts()["trips"],
                        "The store is empty. Load some bookings with: travelrec load FILE",
                    )
                    model = model.update_trips(dataset.read_trips(store))
                departure_rows = store.read_frame("departures", columns=tables.DEPARTURE_COLUMNS)
                departures = Departures(departure_rows, model.catalog.trips, model.facts.currency_converter)
                self._recommender_entry = (
                    cache_key,
                    Recommender(model, departures, user_columns, read_unvisited_trips(store), state.aliases),
                )
            return self._recommender_entry[1]
