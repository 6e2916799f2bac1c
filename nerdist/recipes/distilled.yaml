# Trains a transformer teacher, and then `default` on the gold data and the teacher's predictions on --unlabelled.
# Unless `vectors` is set, the student's word vectors come from the teacher's transformer.
teacher:
  extends: frozen
  shared: true
  transformer_layers: 0.67  # the lowest two thirds
