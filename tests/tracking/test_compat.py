"""The contract with MLflow's private API, checked against the installed version."""

import json
from types import SimpleNamespace

import mlflow.pyfunc
import pytest
import sqlalchemy
from mlflow import MlflowClient
from mlflow.models import Model
from mlflow.pyfunc import scoring_server
from mlflow.telemetry import client as telemetry_client
from mlflow.types.type_hints import TypeFromExample

from nerdist.tracking import compat


@pytest.mark.integration
def test_created_tables_need_no_migration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path / 'mlflow.db'}"
    engine = sqlalchemy.create_engine(uri)
    sqlalchemy.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))
    compat.create_tables(engine)
    table_names = sqlalchemy.inspect(engine).get_table_names()
    assert {"experiments", "runs", "logged_models", "model_versions"} <= set(table_names)
    assert MlflowClient(uri).create_experiment("contract") == "1"
    assert sqlalchemy.inspect(engine).get_table_names() == table_names
    engine.dispose()


@pytest.mark.integration
def test_signature_passes_ragged_lists_through(tmp_path):
    class ReprModel(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input: TypeFromExample, params=None):
            return [repr(model_input)]

    signature = compat.create_passthrough_signature()
    mlflow.pyfunc.save_model(tmp_path / "model", python_model=ReprModel(), signature=signature, pip_requirements=[])
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    token_lists = [["Zora", "left"], ["Ombria"]]
    request = json.dumps({"inputs": token_lists})
    response = scoring_server.invocations(request, "application/json", model, model.metadata.get_input_schema())
    assert json.loads(response.response) == {"predictions": [repr(token_lists)]}


def test_telemetry_client_is_dropped(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr(telemetry_client, "_MLFLOW_TELEMETRY_CLIENT", object())
    compat.drop_telemetry_client()
    assert telemetry_client.get_telemetry_client() is None


def test_payload_parsers_apply_only_to_passthrough_signature(monkeypatch):
    for name in ("_parse_json_data", "parse_csv_input"):
        monkeypatch.setattr(scoring_server, name, getattr(scoring_server, name))  # restores it after the test
    compat.install_payload_parsers(lambda body: ("json", None), lambda file: "csv")

    def send_request(body, content_type, signature):
        model = SimpleNamespace(metadata=Model(signature=signature), predict=lambda data: type(data).__name__)
        response = scoring_server.invocations(body, content_type, model, model.metadata.get_input_schema())
        return json.loads(response.response)["predictions"]

    for body, content_type in [('{"dataframe_records": [{"text": "a"}]}', "application/json"), ("text\na", "text/csv")]:
        assert send_request(body, content_type, compat.create_passthrough_signature()) == "str"
        assert send_request(body, content_type, None) == "DataFrame"
