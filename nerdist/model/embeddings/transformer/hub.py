"""Loads a pretrained encoder with the transformers library. No code that comes with a model is run."""

from typing import Any

from nerdist.errors import NerdistError, import_optional
from nerdist.runtime import configure_transformers


def load_hub_model(name: str, layer_count: float | None, *, setting: str = "transformer") -> tuple[Any, Any]:
    """Returns the model and tokenizer of a hub name or a directory. Error messages name `setting`.

    `layer_count` keeps only the first layers. Below 1, it is a fraction of the layers.
    """
    transformers = import_optional("transformers", "transformers")
    configure_transformers()
    previous_verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # suppresses the list of the task heads' unused weights
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise NerdistError(f"{setting}: {name} is an encoder and a decoder. Give an encoder, such as BERT.")
        _truncate_layers(config, layer_count, name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise NerdistError(f"{setting}: {name} has no tokenizer that the tokenizers library can run.")
        return transformers.AutoModel.from_pretrained(name, config=config, trust_remote_code=False), tokenizer
    except NerdistError:
        raise
    except Exception as error:  # the hub client, the file system and each architecture raise different types
        cause = str(error).strip().partition("\n")[0]
        raise NerdistError(f"{setting}: cannot load {name}. Give a name on the hub, or a directory. {cause}") from None
    finally:
        transformers.logging.set_verbosity(previous_verbosity)


def _truncate_layers(config: Any, layer_count: float | None, name: str) -> None:
    if layer_count and layer_count < 1:
        layer_count = max(1, round(layer_count * config.num_hidden_layers))
    if layer_count and layer_count > config.num_hidden_layers:
        raise NerdistError(f"transformer_layers cannot be {layer_count}: {name} has {config.num_hidden_layers}.")
    config.num_hidden_layers = int(layer_count or config.num_hidden_layers)
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[: config.num_hidden_layers]
