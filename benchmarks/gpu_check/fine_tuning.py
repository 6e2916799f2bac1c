"""Times the fine-tuning of a base-size encoder against the transformers library.

The encoder is a BERT with random weights, so nothing is downloaded. Both sides read 16 sentences in a step, without
context. The peer trains a token classifier in bfloat16 with fused AdamW, on batches that are built beforehand.
"""

import random
from collections.abc import Callable
from itertools import batched
from tempfile import TemporaryDirectory

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from benchmarks.gpu_check.common import DEVICE, CheckConfig, Row
from benchmarks.harness import measure_seconds
from nerdist.config import load_settings
from nerdist.corpus import Sentence
from nerdist.model.embeddings.transformer.embedder import read_transformer
from nerdist.nesting import plan_groups
from nerdist.training import TrainingData, create_trainer

_SENTENCE_COUNT = 1600
_SPECIAL_TOKENS = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
_REDUCED_SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def _save_random_bert(directory: str, sentences: list[Sentence], *, is_reduced: bool) -> None:
    backend = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(special_tokens=list(_SPECIAL_TOKENS.values()), show_progress=False)
    backend.train_from_iterator((" ".join(sentence.tokens) for sentence in sentences), trainer)
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **_SPECIAL_TOKENS).save_pretrained(directory)
    sizes = _REDUCED_SIZES if is_reduced else {}
    config = transformers.BertConfig(vocab_size=backend.get_vocab_size(), attention_probs_dropout_prob=0, **sizes)
    transformers.BertModel(config).save_pretrained(directory)


def _time_second_call(function: Callable[[], object]) -> float:
    measure_seconds(function)  # warms up, and waits for the GPU
    return measure_seconds(function)


def _time_nerdist(directory: str, sentences: list[Sentence]) -> float:
    settings = load_settings("transformer", {"transformer": directory, "context": False})
    data = TrainingData(sentences, sentences[:1])
    groups = tuple(plan_groups(sentences, settings))
    trainer = create_trainer(data.create_spec(settings, groups, None, embedders=(read_transformer(settings),)))
    return _time_second_call(lambda: trainer.train_epoch(1))


def _time_peer(directory: str, sentences: list[Sentence]) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForTokenClassification.from_pretrained(directory, num_labels=17).to(DEVICE).train()
    model.get_input_embeddings().requires_grad_(False)  # as nerdist does
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    batches = []
    for batch_sentences in batched(sentences, 16, strict=False):
        tokens = [sentence.tokens for sentence in batch_sentences]
        batch = tokenizer(tokens, is_split_into_words=True, padding=True, return_tensors="pt").to(DEVICE)
        batches.append({**batch, "labels": batch["input_ids"] % 17})

    def train_epoch() -> None:
        for batch in batches:
            with torch.autocast(DEVICE.type, torch.bfloat16):
                loss = model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
            optimizer.step()
            optimizer.zero_grad()

    return _time_second_call(train_epoch)


def check_fine_tuning(config: CheckConfig) -> list[Row]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_float32_matmul_precision("high")
    all_sentences = config.read_sentences("conll2003/eng.train")
    sentences = random.Random(0).sample(all_sentences, min(len(all_sentences), _SENTENCE_COUNT))
    with TemporaryDirectory() as directory:
        _save_random_bert(directory, all_sentences, is_reduced=config.is_reduced)
        nerdist_time = _time_nerdist(directory, sentences)
        peer_time = _time_peer(directory, sentences)
    speedup = peer_time / nerdist_time
    result = f"{len(sentences) / nerdist_time:,.0f} sentences/s, {speedup:.2f}× transformers"
    return [Row("fine-tuning a base-size encoder", result, "1×", speedup >= 1)]
