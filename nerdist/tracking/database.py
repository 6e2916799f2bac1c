"""The local store's SQLite file: atomic creation, and artifact locations that follow it to another directory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import url2pathname

import sqlalchemy

from nerdist.files import write_atomically
from nerdist.tracking import compat

ARTIFACT_DIRECTORY = "mlruns"
# Makes MLflow's UI show training runs, and not its pages for chat models.
EXPERIMENT_KIND_TAG = ("mlflow.experimentKind", "custom_model_development")
_TABLES_FILLED_BY_MIGRATIONS = {"alembic_version", "workspaces"}
_LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_BUSY_TIMEOUT_SECONDS = 20


def is_uninitialized(file: Path) -> bool:
    """Whether the database is absent, or is what an interrupted creation left: part of the schema, and no data."""
    if not file.exists():
        return True
    with _connect(file) as connection:
        tables = _list_tables(connection)
        if tables and "experiments" not in tables:  # another application's database
            return False
        data_tables = tables - _TABLES_FILLED_BY_MIGRATIONS
        return not any(connection.execute(f'SELECT 1 FROM "{table}" LIMIT 1').fetchone() for table in data_tables)


def create_database(file: Path) -> None:
    """Creates MLflow's schema. Its migrations are not transactional, so they run on a temporary file."""
    with write_atomically(file, durable=True) as temporary_file:
        engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=str(temporary_file)))
        sqlalchemy.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
        try:
            compat.create_tables(engine)
        finally:
            engine.dispose()
        # SQLite would roll back the new file with the journal of an earlier one.
        Path(f"{file.resolve()}-journal").unlink(missing_ok=True)


def relocate_artifacts(file: Path) -> None:
    """Rewrites MLflow's absolute artifact locations after the database and its artifacts were moved or copied."""
    new_root = file.parent / ARTIFACT_DIRECTORY
    with _connect(file) as connection:
        tables = _list_tables(connection)
        if "experiments" not in tables:
            return
        columns = [(table, column) for table, column in _LOCATION_COLUMNS if table in tables]
        for old_root in _find_moved_roots(connection, new_root):
            # MLflow stores a location as a URI or as a plain path.
            for old_prefix in (old_root.as_uri(), old_root.as_posix()):
                _replace_prefix(connection, columns, old_prefix, new_root.as_uri())


def _replace_prefix(
    connection: sqlite3.Connection, columns: list[tuple[str, str]], old_prefix: str, new_prefix: str
) -> None:
    """Replaces a leading directory in each of `columns`, which are (table, column) pairs."""
    for table, column in columns:
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE instr({column} || '/', :old || '/') = 1",
            {"old": old_prefix, "new": new_prefix},
        )


def _find_moved_roots(connection: sqlite3.Connection, new_root: Path) -> set[Path]:
    """Returns the previous paths of the artifact directory `new_root`, but no location that a user chose elsewhere."""
    tag_query = "SELECT experiment_id FROM experiment_tags WHERE key = ? AND value = ?"
    experiments = connection.execute(
        f"SELECT experiment_id, artifact_location, experiment_id IN ({tag_query}) FROM experiments", EXPERIMENT_KIND_TAG
    ).fetchall()
    moved_roots = set()
    for experiment_id, location, has_kind_tag in experiments:
        directory = parse_local_path(location or "")
        # An experiment of nerdist's uses the root itself, and MLflow's default is a subdirectory named by the id.
        root = directory.parent if directory.name == str(experiment_id) else directory
        if not root.is_absolute() or root.name != ARTIFACT_DIRECTORY or root.resolve() == new_root.resolve():
            continue
        new_directory = new_root / directory.relative_to(root)
        runs = connection.execute("SELECT run_uuid FROM runs WHERE experiment_id = ?", (experiment_id,)).fetchall()
        has_moved_artifacts = any((new_directory / run_id).is_dir() for (run_id,) in runs)
        is_created_by_nerdist = has_kind_tag and directory == root
        if has_moved_artifacts or (is_created_by_nerdist and not root.exists()):
            moved_roots.add(root)
    return moved_roots


def parse_local_path(location: str) -> Path:
    """Returns the path of a file URI. Any other URI gives a relative path."""
    return Path(url2pathname(location, require_scheme=True) if location.startswith("file:///") else location)


def _list_tables(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


@contextmanager
def _connect(file: Path) -> Iterator[sqlite3.Connection]:
    """Yields a connection whose writes are one transaction."""
    with closing(sqlite3.connect(file, timeout=_BUSY_TIMEOUT_SECONDS)) as connection, connection:
        yield connection
