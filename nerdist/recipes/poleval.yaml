# Borchmann, Gretkowski and Graliński, "Approaching Nested Named Entity Recognition with Parallel LSTM-CRFs".
# Give it language_model and vectors. The paper's final models also had train_on_dev.
language: pl
groups:
  - [geogName, placeName]
  - [orgName]
  - [persName_addName, persName_forename, persName_surname]
  - [persName]
  - [placeName_bloc, placeName_region, placeName_country, placeName_district]
  - [time, date, placeName_settlement]

tune_vectors: false
word_width: 0
char_hidden: 0
word_hidden: 512
highways: false
epochs: 30
