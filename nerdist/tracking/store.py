"""The connection to the MLflow store."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import mlflow
from filelock import FileLock
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run

from nerdist.errors import NerdistError
from nerdist.runtime import configure_mlflow
from nerdist.tracking import compat, database

_SQLITE_PREFIX = "sqlite:///"
_UNSUPPORTED_API_CODES = ("ENDPOINT_NOT_FOUND", "NOT_IMPLEMENTED")


class TrackingError(NerdistError):
    """MLflow or its artifact store rejected a request, or was unreachable."""


class MlflowStore:
    """The store at MLFLOW_TRACKING_URI, or else a SQLite file in the working directory.

    Every call to MLflow goes through an instance, so creating one turns MLflow's telemetry off.
    """

    def __init__(self) -> None:
        configure_mlflow()
        compat.drop_telemetry_client()
        self.uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else f"{_SQLITE_PREFIX}mlflow.db"
        self.database_path = None
        if self.uri.startswith(_SQLITE_PREFIX):
            path, separator, query = self.uri.removeprefix(_SQLITE_PREFIX).partition("?")
            self.database_path = Path(unquote(path)).absolute()
            self.uri = f"{_SQLITE_PREFIX}{_escape_path(self.database_path)}{separator}{query}"

    @property
    def is_local(self) -> bool:
        """Whether the store is a file or directory of this machine."""
        is_plain_path = ":" not in self.uri and "databricks" not in self.uri
        return self.database_path is not None or self.uri.startswith("file:") or is_plain_path

    @property
    def registry_uri(self) -> str | None:
        """The URI of a local database, or None for MLflow's own choice of registry."""
        return self.uri if self.database_path else None

    def check_exists(self) -> None:
        """Raises if a local database is absent, so that a command that only reads does not create one."""
        if self.database_path and not self.database_path.exists():
            raise TrackingError(
                f"There is no MLflow store at {self.database_path}. Run this in the directory where you trained, "
                "or set MLFLOW_TRACKING_URI."
            )

    def check_logged_models_api(self) -> None:
        """Raises unless the store has the logged-models API, which registering a model needs."""
        with self.translate_errors():
            experiment_id = self.experiment_id
            try:
                self.client.search_logged_models([experiment_id], max_results=1)
            except MlflowException as error:
                if error.error_code not in _UNSUPPORTED_API_CODES:
                    raise
                raise TrackingError(
                    f"MLflow at {self.uri} has no logged-models API, so it cannot register the model. Upgrade the "
                    "server to MLflow 3, or unset MLFLOW_TRACKING_URI to use a local store."
                ) from None

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Translates every error to `TrackingError`: each artifact store's client has exception types of its own."""
        try:
            yield
        except NerdistError:
            raise
        except Exception as error:
            reason = str(error) or type(error).__name__
            # The cause is not attached, as its text may contain credentials.
            raise TrackingError(f"MLflow at {self.uri} failed: {reason}".splitlines()[0]) from None

    def prepare_database(self) -> None:
        """Creates or relocates a local database if necessary. An intact one is only read."""
        if self.database_path is None:
            return
        if database.is_uninitialized(self.database_path):
            with self._lock_database():
                if database.is_uninitialized(self.database_path):  # another process may have held the lock
                    database.create_database(self.database_path)
                    self._create_client()  # adds the default experiment, which marks the database as initialized
        database.relocate_artifacts(self.database_path)

    @cached_property
    def client(self) -> MlflowClient:
        self.prepare_database()
        with self._lock_database():
            return self._create_client()

    @cached_property
    def experiment_id(self) -> str:
        """The id of the experiment MLFLOW_EXPERIMENT_NAME, or else "nerdist". It is created on first use."""
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "nerdist"
        if experiment := self.client.get_experiment_by_name(name):
            return experiment.experiment_id
        artifact_location = None
        if self.database_path:  # by default MLflow would use the directory where it first ran
            artifact_location = (self.database_path.parent / database.ARTIFACT_DIRECTORY).as_uri()
        try:
            return self.client.create_experiment(name, artifact_location, dict([database.EXPERIMENT_KIND_TAG]))
        except MlflowException:
            if experiment := self.client.get_experiment_by_name(name):  # another process has just created it
                return experiment.experiment_id
            raise

    def find_runs(self, tags: dict[str, str]) -> list[Run]:
        """Returns the runs that have all of `tags`, newest first. Values are not escaped: pass only ids and digests."""
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        runs: list[Run] = []
        page_token = None
        while True:
            page = self.client.search_runs([self.experiment_id], query, page_token=page_token)
            runs += page
            page_token = page.token
            if not page_token:
                return runs

    def _lock_database(self) -> AbstractContextManager[object]:
        """Returns the lock for setting up a local database. Concurrent set-ups would break its migrations."""
        if self.database_path is None:
            return nullcontext()
        return FileLock(self.database_path.with_name(f".{self.database_path.name}.lock"))

    def _create_client(self) -> MlflowClient:
        client = MlflowClient(self.uri, self.registry_uri)
        if self.database_path:
            client.search_registered_models(max_results=1)  # the registry sets itself up on first use
        return client


def _escape_path(path: Path) -> str:
    """Escapes the characters that are special in a SQLAlchemy URL."""
    return path.as_posix().replace("%", "%25").replace("?", "%3F").replace("#", "%23")
