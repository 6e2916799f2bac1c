import pytest

from nerdist.corpus import write
from tests.jobs.test_cross_validation import QUICK_SETTINGS, create_documents
from tests.support import FLAIR_FILES


@pytest.mark.integration
def test_workers_train_folds_on_shared_embeddings(sandbox, shared_ray):
    sandbox.copy_empty_database()
    write(create_documents(), sandbox / "train.conll")
    overrides = [f"--set={key}={value}" for key, value in (QUICK_SETTINGS | {"language_model": FLAIR_FILES}).items()]
    with shared_ray.join():
        output = sandbox.invoke("cross-validate", "--train=train.conll", "--folds=2", *overrides)
    assert "fold 1: LOC+PER: epoch 1," in output
    assert "fold 2: LOC+PER: epoch 1," in output
    assert "Cross-validated F1: " in output
    assert sandbox.get_run_statuses() == ["FINISHED"] * 3
