# The settings of `nerdist pretrain`.
char_width: 100
hidden: 1024
dropout: 0
sequence: 250
batch_size: 100
epoch_steps: 100

optimizer: adamw
lr: 0.004
plateau: 3
momentum: 0.9
weight_decay: 0.05
clip: 0.25
average: 0.99

epochs: 100000
patience: 10
patience_steps: 0
max_minutes: null
seed: 0
device: auto

select_share: 0.25
