"""Training on Python objects, with real MLflow and without Ray."""

from pathlib import Path

import pandas as pd
import pytest

import nerdist
from nerdist.tracking.store import MlflowStore
from tests.jobs import in_process
from tests.jobs.in_process import without_ray  # noqa: F401
from tests.support import TINY_SETTINGS, load_sample_sentences

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_ray")]
SETTINGS = TINY_SETTINGS | {"shared": True}


def create_table(split, row_count):
    return nerdist.read(load_sample_sentences(split)[:row_count]).to_pandas()


def test_data_frame_to_data_frame():
    train = create_table("train", 400)
    original = train.copy(deep=True)
    test = create_table("test", 40)
    result = nerdist.train(train=train, test=test, set=SETTINGS, epochs=4)
    predictions = nerdist.predict(result, test.drop(columns="entities")).to_pandas()
    pd.testing.assert_frame_equal(train, original)
    assert result.output == Path("nerdist-models/model")
    assert predictions["tokens"].tolist() == test["tokens"].tolist()
    assert nerdist.evaluate(test, predictions).f1 == result.test.f1 > 0.5
    assert repr(result).startswith("models:/model/1, saved in nerdist-models/model.")
    assert f"Test F1 {100 * result.test.f1:.2f}" in repr(result)


def test_file_resumes_job_of_objects(monkeypatch):
    train = create_table("train", 30)
    dev = create_table("dev", 10)
    epoch_numbers = []
    record_epoch = in_process.Run.record_epoch

    def interrupt_first_epoch(run, *arguments):
        record_epoch(run, *arguments)
        epoch_numbers.append(len(run.history))
        if len(epoch_numbers) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(in_process.Run, "record_epoch", interrupt_first_epoch)
    with pytest.raises(KeyboardInterrupt):
        nerdist.train(train=iter(train.to_dict("records")), dev=dev, set=SETTINGS)
    nerdist.write(dev, "dev.jsonl")
    result = nerdist.train(train=train, dev="dev.jsonl", set=SETTINGS)
    assert epoch_numbers == [1, 2]
    parameters = MlflowStore().client.get_run(result.run_id).data.params
    assert parameters["dev_fingerprint"] == nerdist.corpus.compute_fingerprint(nerdist.read(dev))


def test_tune_from_loaded_model():
    train = create_table("train", 30)
    model = nerdist.load(nerdist.train(train=train, set=SETTINGS, epochs=1).output)
    result = nerdist.tune(train=train, dev=create_table("dev", 10), from_model=model, name="tuned", trials=1, epochs=1)
    assert nerdist.load(result.output).labels == model.labels


def test_pretrain_on_column():
    texts = create_table("train", 60)["tokens"].map(" ".join)
    result = nerdist.pretrain(texts, dev=[{"text": "Anna left."}], epochs=1, hidden=8, device="cpu")
    assert result.output == Path("nerdist-models/language-model")
    assert result.perplexities.keys() == {"forward", "backward"}
