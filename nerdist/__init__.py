"""Fast BiLSTM-CRF taggers for flat and nested named entity recognition."""

from nerdist.api import (
    ConfigurationsFailed,
    convert,
    cross_validate,
    evaluate,
    export,
    inspect,
    load,
    merge,
    predict,
    pretrain,
    promote,
    read,
    train,
    tune,
    ui,
    write,
)
from nerdist.errors import NerdistError

__all__ = [
    "ConfigurationsFailed",
    "NerdistError",
    "convert",
    "cross_validate",
    "evaluate",
    "export",
    "inspect",
    "load",
    "merge",
    "predict",
    "pretrain",
    "promote",
    "read",
    "train",
    "tune",
    "ui",
    "write",
]
