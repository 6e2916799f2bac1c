"""Every use of MLflow's private API. tests/tracking/test_compat.py checks each against the installed version."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from mlflow.models import ModelSignature
from mlflow.telemetry import set_telemetry_client
from mlflow.telemetry.utils import is_telemetry_disabled
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, ParamSchema, Schema

if TYPE_CHECKING:
    from sqlalchemy import Engine

_INPUT_SCHEMA = Schema(
    [ColSpec(DataType.string, "text", required=False), ColSpec(Array(DataType.string), "tokens", required=False)]
)


def create_tables(engine: Engine) -> None:
    """Creates MLflow's schema in an empty database.

    MlflowClient does that too, but on an engine of its own, which it keeps open and which syncs every migration.
    """
    from mlflow.store.db.utils import _initialize_tables  # imports Alembic, which serving a model does not need

    _initialize_tables(engine)


def create_passthrough_signature(params: ParamSchema | None = None) -> ModelSignature:
    """Returns a signature that makes MLflow pass input to the model unchanged. Its input schema is not enforced.

    With any other signature it builds an array, which token lists of different lengths cannot form.
    """
    signature = ModelSignature(_INPUT_SCHEMA, Schema([ColSpec(AnyType())]), params)  # type: ignore[arg-type]
    signature._is_signature_from_type_hint = True
    return signature


@cache
def install_payload_parsers(parse_json: Callable[[Any], tuple[Any, Any]], parse_csv: Callable[[Any], Any]) -> None:
    """Replaces the scoring server's parsers for models with the passthrough signature. Other models keep MLflow's.

    With that signature MLflow accepts only the key `inputs`, and it has no public hook for parsing.
    `parse_json` returns the data and the parameters.
    """
    from mlflow.pyfunc import scoring_server

    default_parse_json = scoring_server._parse_json_data
    default_parse_csv = scoring_server.parse_csv_input

    def dispatch_json(data: Any, metadata: Any, input_schema: Schema | None) -> Any:
        if input_schema != _INPUT_SCHEMA:
            return default_parse_json(data, metadata, input_schema)
        return scoring_server.ParsedJsonInput(*parse_json(data), is_unified_llm_input=False)

    def dispatch_csv(csv_input: Any, schema: Any = None) -> Any:
        return parse_csv(csv_input) if schema == _INPUT_SCHEMA else default_parse_csv(csv_input, schema)

    scoring_server._parse_json_data = dispatch_json
    scoring_server.parse_csv_input = dispatch_csv


def drop_telemetry_client() -> None:
    """Discards the client that importing MLflow created, if the environment has turned telemetry off since.

    A call that is under way, such as loading a model, would otherwise still report to it.
    """
    if is_telemetry_disabled():
        set_telemetry_client()
