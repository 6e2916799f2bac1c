# The search-based baseline of Borchmann, Gretkowski and Graliński, on Vowpal Wabbit.
learner: search
lr: 0.5
lr_decay: 0
epochs: 3
device: cpu

search:
  lr: {low: 0.05, high: 2, log: true}
  lr_decay: {low: 0, high: 1}
