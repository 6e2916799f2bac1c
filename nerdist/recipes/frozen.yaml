# `default` over the embeddings of a frozen transformer, which are computed once per corpus.
transformer: FacebookAI/xlm-roberta-base
