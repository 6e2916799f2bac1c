# Paths are relative to the corpora directory. `set` overrides settings, and so does `cap`, but only on a CPU.
corpora:
  conll2003:
    title: CoNLL-2003
    train: conll2003/eng.train
    dev: conll2003/eng.testa
    test: conll2003/eng.testb
    set: {language: en, vectors: en_core_web_lg}
  conll2000:
    title: CoNLL-2000
    train: conll2000/train.txt
    test: conll2000/test.txt
    set: {language: en, vectors: en_core_web_lg, dev_share: 0.1119}  # 1,000 sentences
  spanish:
    title: Spanish
    train: conll2002/esp.train
    dev: conll2002/esp.testa
    test: conll2002/esp.testb
    set: {language: es, vectors: es_core_news_md}
  dutch:
    title: Dutch
    train: conll2002/ned.train
    dev: conll2002/ned.testa
    test: conll2002/ned.testb
    set: {language: nl, vectors: nl_core_news_md}
  genia:
    title: GENIA
    train: genia/train.jsonl
    dev: genia/dev.jsonl
    test: genia/test.jsonl
    set: {language: en, vectors: en_core_web_lg}
  nkjp:
    title: NKJP
    train: nkjp/train.jsonl
    dev: nkjp/dev.jsonl
    test: nkjp/test.jsonl
    set: {language: pl, vectors: pl_core_news_md}
  germeval:
    title: GermEval 2014
    train: germeval2014/germ.train.iob2
    dev: germeval2014/germ.dev.iob2
    test: germeval2014/germ.test.iob2
    set: {language: de, vectors: de_core_news_md}
  litbank:  # it has no split of its own, so the books are split by their numbers' last digit
    title: LitBank
    train: litbank/tsv/*[0-7]_[a-z]*.tsv
    dev: litbank/tsv/*8_[a-z]*.tsv
    test: litbank/tsv/*9_[a-z]*.tsv
    set: {language: en, vectors: en_core_web_lg}
  wnut17:
    title: WNUT-17
    train: wnut17/wnut17train.conll
    dev: wnut17/emerging.dev.conll
    test: wnut17/emerging.test.annotated
    set: {language: en, vectors: en_core_web_lg}

# Less regularization than `default` has, and fixed vectors. The speed benchmarks train with these settings too.
low_regularization: &low_regularization
  {tune_vectors: false, tune_min_count: 1, rare_dropout: 0, weight_decay: 0.01, weight_decay_batches: null, patience: 3}

experiments:  # `variant` follows the name of the recipe in the docs
  conll2003-default: {corpus: conll2003, recipe: default, cap: &twenty_epochs {epochs: 20}}
  conll2003-default-1: {corpus: conll2003, recipe: default, set: {seed: 1}, cap: *twenty_epochs}
  conll2003-default-2: {corpus: conll2003, recipe: default, set: {seed: 2}, cap: *twenty_epochs}
  conll2000-default: {corpus: conll2000, recipe: default}
  spanish-default: {corpus: spanish, recipe: default, cap: {epochs: 12}}
  dutch-default: {corpus: dutch, recipe: default, cap: {epochs: 12}}
  genia-default: {corpus: genia, recipe: default, cap: {epochs: 16}}
  nkjp-default: {corpus: nkjp, recipe: default, set: {weight_decay_batches: null}, cap: {epochs: 2}, poleval: true}
  litbank-default: {corpus: litbank, recipe: default, cap: {epochs: 8}}
  germeval-default: {corpus: germeval, recipe: default, cap: {epochs: 4}}
  wnut17-default: {corpus: wnut17, recipe: default}

  # spaCy's vectors differ too much in length to be used as they are. Averaging makes up for some of the cap.
  conll2003-aligned-plain: {corpus: conll2003, recipe: aligned, variant: plain dropout, set: {normalise_vectors: true}, cap: {epochs: 15, average: 0.999}}
  conll2003-aligned:
    corpus: conll2003
    recipe: aligned
    set: &extra_dropout {normalise_vectors: true, word_dropout: 0.05, rare_dropout: 0.4, locked_dropout: true, recurrent_dropout: 0.3}
    cap: {epochs: 24, average: 0.9995}
  conll2000-aligned: {corpus: conll2000, recipe: aligned, set: *extra_dropout, cap: {epochs: 16, average: 0.9995}}
  spanish-aligned: {corpus: spanish, recipe: aligned, set: &batch_of_five {batch_size: 5, <<: *extra_dropout}, cap: &eight_epochs {epochs: 8, average: 0.9995}}
  dutch-aligned: {corpus: dutch, recipe: aligned, set: *batch_of_five, cap: *eight_epochs}

  # The first paper's claims, on dev alone. `default` has highways and no gates.
  conll2003-gates: {corpus: conll2003, recipe: default, splits: [train, dev], set: {gates: true, <<: *low_regularization}}
  conll2003-no-highways: {corpus: conll2003, recipe: default, splits: [train, dev], set: {highways: false, <<: *low_regularization}}

  conll2003-lm-lstm-crf: {corpus: conll2003, recipe: lm-lstm-crf, set: *low_regularization, cap: {epochs: 14}}
  conll2003-search: {corpus: conll2003, recipe: search, set: {vectors: null}}
  genia-shared: {corpus: genia, recipe: shared, set: *low_regularization, cap: {epochs: 4}}
  genia-layered: {corpus: genia, recipe: layered, set: *low_regularization, cap: {epochs: 4}}
  genia-second-order: {corpus: genia, recipe: second-order, set: *low_regularization, cap: {epochs: 4}}
  nkjp-search: {corpus: nkjp, recipe: search, set: {vectors: null}}

  nkjp-pretrain: {corpus: nkjp, recipe: pretrain, splits: [train, dev], cap: {hidden: 384, batch_size: 32, epochs: 8}}
  nkjp-shared: {corpus: nkjp, recipe: shared, set: *low_regularization, cap: {epochs: 1}}
  nkjp-shared-lm: {corpus: nkjp, recipe: shared, set: {language_model: nkjp-pretrain, <<: *low_regularization}, cap: {epochs: 1}}
  nkjp-poleval: {corpus: nkjp, recipe: poleval, set: {language_model: nkjp-pretrain}, cap: {epochs: 2, word_hidden: 256}, poleval: true}

  conll2003-frozen: {corpus: conll2003, recipe: frozen, set: {<<: [&roberta {transformer: FacebookAI/roberta-base}, *low_regularization]}, cap: {epochs: 8}}
  conll2000-frozen: {corpus: conll2000, recipe: frozen, set: *roberta, cap: &eight_layers {epochs: 6, transformer_layers: 8}}
  spanish-frozen: {corpus: spanish, recipe: frozen, set: *low_regularization, cap: *eight_layers}
  dutch-frozen: {corpus: dutch, recipe: frozen, cap: *eight_layers}
  genia-frozen: {corpus: genia, recipe: frozen, set: {shared: true, <<: *roberta}, cap: {epochs: 10}}
  nkjp-frozen: {corpus: nkjp, recipe: frozen, set: {shared: true}, cap: {epochs: 8}, poleval: true}
  conll2003-transformer:
    {corpus: conll2003, recipe: transformer, set: {vectors: null, <<: *roberta}, cap: {epochs: 1, transformer: distilbert/distilroberta-base}}
