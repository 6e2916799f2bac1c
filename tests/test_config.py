from pathlib import Path

import pytest

from nerdist.config import (
    ModelConfig,
    PretrainingConfig,
    Recipe,
    SearchRange,
    Settings,
    build_search_space,
    build_teacher_settings,
    load_settings,
    parse_overrides,
)
from nerdist.config.settings import FIXED_KEYS, JOB_KEYS, PATH_KEYS, PLAN_KEYS, TRANSFORMER_KEYS
from nerdist.errors import NerdistError


def write_recipe(tmp_path, text, encoding="utf-8"):
    (tmp_path / "recipe.yaml").write_text(text, encoding)
    return tmp_path / "recipe.yaml"


def test_aligned_matches_paper():
    expected = {"optimizer": "sgd", "lr": 0.015, "lr_decay": 0.05, "batch_size": 10, "epochs": 200, "momentum": 0.9}
    expected |= {"char_hidden": 300, "word_hidden": 300, "char_width": 30, "gate_width": 128, "clip": 5, "dropout": 0.5}
    expected |= {"gates": True, "highways": True, "tune_vectors": True, "layers": 1, "average": 0, "weight_decay": 0}
    expected |= {"tune_min_count": 1, "word_dropout": 0, "rare_dropout": 0}
    assert load_settings("aligned").model_dump(include=set(expected)) == expected


def test_precedence_of_sources(tmp_path):
    settings = load_settings(write_recipe(tmp_path, "extends: aligned\nepochs: 7\nseed: 3"), {"seed": 4})
    assert (settings.batch_size, settings.epochs, settings.seed) == (10, 7, 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_follow_field_types(tmp_path, encoding):
    text = "lr: 1e-3\r\nlanguage: no\r\ngates: yes\r\nseed: 010\r\ngroups: [[NO, 1], [ŻÓŁĆ]]\r\nmax_minutes:\r\n"
    settings = load_settings(write_recipe(tmp_path, text, encoding))
    assert (settings.lr, settings.language, settings.gates, settings.seed) == (0.001, "no", True, 10)
    assert (settings.groups, settings.max_minutes) == ([["NO", "1"], ["ŻÓŁĆ"]], None)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epoch=3", "unknown setting 'epoch'. Did you mean 'epochs'"),
        ("epochs", "expected KEY=VALUE"),
        ("epochs=0", "epochs cannot be '0'"),
        ("lr=nan", "lr cannot be"),
        ("layers=3", "layers cannot be"),
        ("groups=PER", r"as in \[\[PER, LOC\], \[ORG\]\]"),
        ("groups=[[PER]", "not valid YAML"),
        ("lm_loss=1", "lm_loss needs sentence_characters"),
        ("tune_transformer=true", "needs a transformer"),
        ("word_lists=names.txt", "only the search recipe"),
        ("language_model=[a, b, c]", "language_model cannot be"),
        ("transformer_layers=1.5", "a fraction of them"),
        ("teacher=frozn", "teacher: 'frozn' is neither a file nor a shipped recipe"),
        ("teacher=distilled", "a teacher of its own"),
        ("teacher.epoch=3", "teacher: --set: unknown setting 'epoch'"),
        ("teacher.dev_share=0.5", "uses the student's dev split"),
        ("search={lr: 3}", "Give each setting a range"),
    ],
)
def test_invalid_override(assignment, message):
    with pytest.raises(NerdistError, match=message):
        load_settings(None, parse_overrides([assignment]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs: 3\nlr: 1\nepochs: 4", r"recipe.yaml:3: .*'epochs' is given twice"),
        ("epochs: 3\n\tlr: 1", "recipe.yaml:2: not valid YAML"),
        ("epochs=3", "one 'key: value' on each line"),
        ("extends: alinged", "Did you mean 'aligned'"),
        ("batchsize: 3", "recipe.yaml: unknown setting 'batchsize'. Did you mean 'batch_size'"),
        ("configurations: {../up: {train: x}}", "directory name"),
        ("configurations: {a: {dev: x}}", "needs 'train: PATH'"),
    ],
)
def test_invalid_recipe(tmp_path, text, message):
    with pytest.raises(NerdistError, match=message):
        load_settings(write_recipe(tmp_path, text))


def test_paths_are_relative_to_recipe(tmp_path):
    (tmp_path / "words.txt").touch()
    settings = load_settings(write_recipe(tmp_path, "vectors: words.txt"))
    assert settings.vectors == str(tmp_path / "words.txt")
    assert settings.to_stored_dict()["vectors"] == "words.txt"


def test_conll_configurations_match_paper():
    conll = Recipe("conll")
    batch_sizes = {name: conll.build_settings(configuration=name).batch_size for name in conll.configurations}
    assert batch_sizes == {"chunking": 10, "spanish": 5, "dutch": 5, "english": 10}
    assert round(8936 * conll.build_settings(configuration="chunking").dev_share) == 1000


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], {"transformer": "FacebookAI/xlm-roberta-base", "shared": True, "transformer_layers": 0.67}),
        (["teacher.transformer=a/b", "teacher.transformer_layers=3"], {"shared": True, "transformer_layers": 3}),
        (
            ["teacher.epochs=2", "teacher=transformer"],
            {"tune_transformer": True, "transformer_layers": None, "epochs": 2},
        ),
        (["language=nl", "seed=3", "teacher.seed=4", "epochs=2"], {"language": "nl", "seed": 4, "epochs": 100}),
    ],
)
def test_nested_teacher_recipe(assignments, expected):
    teacher_settings = build_teacher_settings(load_settings("distilled", parse_overrides(assignments)))
    assert teacher_settings.model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"teacher.transformer": Path("encoder")}, "hf:encoder"),
        ({"vectors": "glove.txt"}, "glove.txt"),
        ({"vectors": None}, None),
        ({"teacher": "default"}, None),
    ],
)
def test_student_vectors(overrides, expected):
    assert load_settings("distilled", overrides).vectors == expected


def test_teacher_paths_are_relative_to_recipe(tmp_path):
    (tmp_path / "encoder").mkdir()
    settings = load_settings(write_recipe(tmp_path, "extends: distilled\nteacher: {transformer: encoder}"))
    assert build_teacher_settings(settings).transformer == str(tmp_path / "encoder")


def test_search_space_includes_configured_values():
    overrides = parse_overrides(["lr=0.5", "search={lr_decay: null, word_hidden: [64, 128], gates: [yes]}"])
    assert build_search_space(load_settings(None, overrides)) == {
        "lr": SearchRange(low=0.0015, high=0.5, log=True),
        "word_hidden": [256, 64, 128],
        "gates": [False, True],
    }


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("{dropuot: [0.1]}", "Did you mean 'dropout'"),
        ("{dropout: {low: 0, high: 2}}", "dropout cannot be 2"),
        ("{dropout: {low: 0.5, high: 0.1}}", "low <= high"),
        ("{dev_share: [0.2]}", "whole model"),
        ("{lr: null, lr_decay: null}", "nothing to tune"),
    ],
)
def test_invalid_search_space(search, message):
    with pytest.raises(NerdistError, match=message):
        build_search_space(load_settings(None, parse_overrides([f"search={search}"])))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (JOB_KEYS, "language learner shared layered device dev_share train_on_dev groups max_lost max_lost_per_label"),
        (
            PLAN_KEYS,
            "per_group search trials search_minutes upload_sentences "
            "teacher unlabelled_tokens unlabelled_format unlabelled_encoding",
        ),
        (PATH_KEYS, "vectors language_model transformer word_lists"),
        (TRANSFORMER_KEYS, "transformer transformer_layers tune_transformer pooling window context"),
        (
            set(FIXED_KEYS) - ModelConfig.model_fields.keys(),
            "vectors language shared learner reads "
            "language_model transformer transformer_layers pooling window context",
        ),
    ],
    ids=["job", "plan", "path", "transformer", "fixed"],
)
def test_keys_follow_from_field_metadata(keys, expected):
    assert sorted(keys) == sorted(expected.split())


@pytest.mark.parametrize(("config_class", "page"), [(Settings, "settings.md"), (PretrainingConfig, "embeddings.md")])
def test_every_setting_is_documented(config_class, page):
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    assert [name for name in config_class.model_fields if f"`{name}`" not in text] == []
