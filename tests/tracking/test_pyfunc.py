"""The pyfunc's warm-up. tests/jobs/test_train.py checks it in a real server."""

from pathlib import Path

import pytest

from nerdist.corpus import Tokenizer
from nerdist.model import load_model
from nerdist.tracking.payloads import InvalidRequestError
from nerdist.tracking.pyfunc import NerdistModel, warm_up_model


def test_unsupported_language_rejects_only_raw_text():
    pyfunc = NerdistModel()
    pyfunc.model = load_model(Path(__file__).parents[1] / "stored/3/model")
    pyfunc.model.tokenizer = Tokenizer("ombrian")
    warm_up_model(pyfunc.model)
    assert len(pyfunc.predict(None, [["Ombria"]])) == 1
    with pytest.raises(InvalidRequestError, match="language 'ombrian'"):
        pyfunc.predict(None, ["Ombria grew."])
