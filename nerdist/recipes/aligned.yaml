# Sun and Kim, "Neural Model for Named Entity Recognition Considering Aligned Representation".
min_score: 0
votes: 0

tune_vectors: true
tune_min_count: 1
normalise_vectors: false
word_width: 300
char_width: 30
char_hidden: 300
word_hidden: 300
layers: 1
gates: true
gate_width: 128
highways: true

dropout: 0.5
locked_dropout: false
recurrent_dropout: 0
word_dropout: 0
rare_dropout: 0

optimizer: sgd
lr: 0.015
lr_decay: 0.05
momentum: 0.9
weight_decay: 0
weight_decay_batches: null
clip: 5.0
average: 0
batch_size: 10

epochs: 200
patience: 25

search:
  lr: {low: 0.003, high: 0.1, log: true}
  lr_decay: {low: 0, high: 0.2}
