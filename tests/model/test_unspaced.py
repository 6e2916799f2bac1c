"""Training and predicting on generated Chinese text."""

import json
import random

import pytest

from nerdist.config import load_settings
from nerdist.corpus import read, segment_documents
from nerdist.model import NestedModel, load_model, save_model
from nerdist.nesting import plan_groups
from nerdist.training import TrainingData, train_tagger
from tests.support import TINY_SETTINGS


def generate_record(rng):
    prefix = rng.choice(["他曾任", "她现任", f"他于{rng.randrange(1990, 2020)}年任"])
    company = "".join(rng.sample("云雾青石江海山林", 2)) + rng.choice(["有限公司", "集团", "IT公司"])
    title = rng.choice(["副经理", "董事", "总工程师"])
    boundary = len(prefix + company)
    entities = [
        {"start": len(prefix), "end": boundary, "label": "ORG"},
        {"start": boundary, "end": boundary + len(title), "label": "TITLE"},
    ]
    return {"text": f"{prefix}{company}{title}。", "entities": entities}


@pytest.mark.parametrize("is_tokenized", [True, False])
def test_raw_chinese(is_tokenized, tmp_path):
    rng = random.Random(0)
    records = [generate_record(rng) for _ in range(220)]
    texts = [record["text"] for record in records[200:]]
    if is_tokenized:
        records = [{"tokens": list(record["text"]), "entities": record["entities"]} for record in records]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, records[:200])))
    documents = segment_documents(read(tmp_path / "train.jsonl"))
    settings = load_settings(None, TINY_SETTINGS | {"epochs": 8, "batch_size": 8})
    data = TrainingData(documents[20:], documents[:20])
    spec = data.create_spec(settings, tuple(plan_groups(data.train, settings)), None)
    save_model(NestedModel([train_tagger(spec)]), tmp_path / "model")
    model = load_model(tmp_path / "model")
    for prediction, record in zip(model.predict(texts), records[200:], strict=True):
        expected = [tuple(entity.values()) for entity in record["entities"]]
        assert [entity[:3] for entity in prediction.entities] == expected
    assert len(model.predict(["".join(texts)])[0].entities) == 2 * len(texts)
