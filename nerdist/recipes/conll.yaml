# The four tasks of Sun and Kim's paper, side by side:  nerdist train conll --data DIR --output models
# DIR contains the corpora and vectors named here. docs/tuning.md says where they come from.
extends: aligned

configurations:
  chunking:
    train: conll2000/train.txt
    test: conll2000/test.txt
    dev_share: 0.1119  # 1,000 sentences
    language: en
    vectors: vectors/glove.6B.300d.txt
  spanish:
    train: conll2002/esp.train
    dev: conll2002/esp.testa
    test: conll2002/esp.testb
    language: es
    vectors: vectors/cc.es.300.vec
    batch_size: 5
  dutch:
    train: conll2002/ned.train
    dev: conll2002/ned.testa
    test: conll2002/ned.testb
    language: nl
    vectors: vectors/cc.nl.300.vec
    batch_size: 5
  english:
    train: conll2003/eng.train
    dev: conll2003/eng.testa
    test: conll2003/eng.testb
    language: en
    vectors: vectors/glove.6B.300d.txt
