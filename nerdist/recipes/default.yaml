# The best F1 per minute that was measured. Every other recipe starts from these values.
learner: crf
language: xx
groups: auto
shared: false
layered: false
reads: []
max_lost: 0.005
max_lost_per_label: 0.05
min_score: auto
votes: 2

vectors: null
tune_vectors: true
tune_min_count: 10
normalise_vectors: true
word_width: 100
char_width: 30
char_hidden: 64
word_hidden: 256
layers: 1
gates: false
gate_width: 128
highways: true
sentence_characters: false

language_model: []
transformer: null
transformer_layers: null
tune_transformer: false
transformer_lr: 0.00005
pooling: mean
window: 512
context: true

word_lists: []
token_keys: [lemmas, morphs]
history: 6

dropout: 0.5
locked_dropout: true
recurrent_dropout: 0.3
word_dropout: 0.05
rare_dropout: 0.4
lm_loss: 0

optimizer: adamw
lr: 0.003
lr_decay: 0.05
schedule: decay
momentum: 0.9
weight_decay: 0.15
weight_decay_batches: 500
clip: 5.0
average: 0.998
batch_size: 32

epochs: 100
patience: 5
patience_steps: 200
max_minutes: null
dev_share: 0.1
train_on_dev: false
seed: 0
device: auto

teacher: null
distillation_epochs: 8
gold_share: 0.15
unlabelled_tokens: 1_000_000
unlabelled_format: null
unlabelled_encoding: null

per_group: {}
search:
  lr: {low: 0.0015, high: 0.01, log: true}
  lr_decay: {low: 0, high: 0.3}
trials: 12
search_minutes: null
upload_sentences: false
