"""Uses Flair to save two tiny language models with random weights, and their embeddings of some sentences."""

import json
from pathlib import Path

import torch
from flair.data import Dictionary, Sentence
from flair.embeddings import FlairEmbeddings
from flair.models import LanguageModel

OUTPUT_DIRECTORY = Path(__file__).parent
SENTENCES = [["The", "Bank", "of", "Ombria", "grew", "."], ["Żółć", "€9", "a b"], ["I"]]


def save_random_model(path, characters, **options):
    """Saves a two-layer model, and returns the embeddings that Flair loads from its file."""
    dictionary = Dictionary()
    for character in characters:
        dictionary.add_item(character)
    model = LanguageModel(dictionary, nlayers=2, embedding_size=4, **options)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5)
    model.save(path)
    return FlairEmbeddings(str(path))


def convert_to_legacy_format(path):
    """Rewrites a file in torch's format from before zip archives, which Flair's published models have."""
    content = torch.load(path, weights_only=False)
    torch.save(content, path, pickle_protocol=4, _use_new_zipfile_serialization=False)


def embed_sentences(forward, backward):
    """Returns the concatenated forward and backward embedding of each token."""
    sentences = [Sentence(tokens) for tokens in SENTENCES]
    forward.embed(sentences)
    backward.embed(sentences)
    rows = []
    for sentence in sentences:
        for token in sentence:
            embedding = torch.cat([token.get_embedding([forward.name]), token.get_embedding([backward.name])])
            rows.append([round(value, 6) for value in embedding.tolist()])
    return rows


def main():
    torch.manual_seed(0)
    forward_path = OUTPUT_DIRECTORY / "forward.pt"
    backward_path = OUTPUT_DIRECTORY / "backward.pt"
    forward = save_random_model(forward_path, "\n .abcdefghiklmnoprstuwBOTŻółć", is_forward_lm=True, hidden_size=6)
    backward = save_random_model(
        backward_path, "ITO9 ¶zwreab", is_forward_lm=False, hidden_size=5, nout=3, document_delimiter="¶"
    )
    convert_to_legacy_format(backward_path)
    expected = {"sentences": SENTENCES, "embeddings": embed_sentences(forward, backward)}
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
