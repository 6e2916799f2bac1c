# Each group's tagger also reads the tags of the groups whose entities lie inside its own.
reads: inner
