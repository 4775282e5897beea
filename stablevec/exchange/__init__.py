"""Vector files of other tools: Parquet, word2vec text and binary, GloVe and Spark ML."""
