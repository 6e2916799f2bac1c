# One fine-tuned encoder under a CRF for each group.
transformer: FacebookAI/xlm-roberta-base
tune_transformer: true
pooling: first
window: 256
shared: true

tune_vectors: false
tune_min_count: 1
word_width: 0
char_hidden: 0
word_hidden: 0

dropout: 0.1
locked_dropout: false
rare_dropout: 0
lr: 0.002
schedule: triangle
weight_decay: 0.01
weight_decay_batches: null
average: 0
batch_size: 16
epochs: 5
patience: 5

search:
  transformer_lr: {low: 0.00001, high: 0.0001, log: true}
  lr: {low: 0.0005, high: 0.01, log: true}
  lr_decay: null
