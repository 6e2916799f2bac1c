# Liu et al. 2018, "Empower Sequence Labeling with Task-Aware Neural Language Model", with the default optimiser.
sentence_characters: true
lm_loss: 1
char_hidden: 300
word_hidden: 150
highways: false
dropout: 0.55
