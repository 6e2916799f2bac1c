"""The model as MLflow runs it. This file is stored with each registered version, so that no pickle is needed."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel
from mlflow.types.type_hints import TypeFromExample

from nerdist.corpus import Document, Sentence
from nerdist.errors import NerdistError
from nerdist.runtime import configure_openmp, disable_mlflow_telemetry
from nerdist.tracking.compat import drop_telemetry_client, install_payload_parsers
from nerdist.tracking.payloads import parse_csv_payload, parse_json_payload, translate_request_errors

if TYPE_CHECKING:
    from nerdist.model import NestedModel

_WARM_UP_SENTENCES = ("Zora Vell left the Bank of Ombria .", "Ombria grew .")
# The default decoding and a threshold use different kernels.
_WARM_UP_MIN_SCORES = (0, 0.5)


class NerdistModel(PythonModel):
    def load_context(self, context: Any) -> None:
        """Loads the model and warms it up. A scoring server opens its port only after this returns.

        This is nerdist's entry point in a process that MLflow started.
        """
        disable_mlflow_telemetry()
        drop_telemetry_client()
        configure_openmp()
        from nerdist.model import load_model
        from nerdist.tracking.code_caches import redirect_kernel_cache

        redirect_kernel_cache()
        install_payload_parsers(parse_json_payload, parse_csv_payload)
        self.model = load_model(Path(context.artifacts["model"]))
        if context.model_config["warm_up"]:
            warm_up_model(self.model)

    def predict(self, context: Any, model_input: TypeFromExample, params: Any = None) -> Any:
        """Returns one {"entities": [...]} for each string, token list, or record or row with `tokens` or `text`."""
        items: Any = [model_input] if isinstance(model_input, str) else model_input
        with translate_request_errors():
            predictions = self.model.predict(items, min_score=(params or {}).get("min_score", 0))
        return [{"entities": [entity._asdict() for entity in prediction.entities]} for prediction in predictions]


def warm_up_model(model: NestedModel) -> None:
    """Loads the tokenizer, and compiles the kernels of every decoding pass."""
    # If spaCy cannot tokenize the language, token lists still work, and a request with raw text gets that error.
    with suppress(NerdistError):
        model.tokenizer(_WARM_UP_SENTENCES[0])
    document = Document([Sentence(sentence.split()) for sentence in _WARM_UP_SENTENCES])  # it runs the second pass
    for min_score in _WARM_UP_MIN_SCORES:
        model.predict([document, ["Ombria"], []], min_score=min_score)


set_model(NerdistModel())
