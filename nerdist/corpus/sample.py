"""A small synthetic corpus of nested entities, with invented names: `python -m nerdist.corpus.sample DIR`."""

import argparse
import random
from pathlib import Path

from nerdist.corpus.documents import Document, Sentence, Span, sort_unique_spans
from nerdist.corpus.formats import write

_DOCUMENT_COUNTS = {"train": 120, "dev": 20, "test": 20}
_SENTENCES_PER_DOCUMENT = 10
_SEED = 7

_ONSETS = "b br d dr f g h j k kr l m n p r s st t th v z"
_VOWELS = "a e i o u ai ou"
_NAME_ENDINGS = {
    "given": "na ra lin mir do ko sel",
    "family": "sen ley ov etti man er ard",
    "place": "ford burg dale via mouth ton ard",
    "brand": "tex ion ica sys tron via",
}
_LABELS = frozenset({"PER", "ORG", "LOC"})

# Alternatives are separated by |. A symbol in angle brackets is another rule or a generated name.
_GRAMMAR_RULES = {
    "PER": "<given> <family> | <given> <family> | <family>",
    "LOC": "<place> | <place> | <place> | Port <place> | North <place> | <place> Valley",
    "ORG": """<brand> | <brand> Systems | <brand> Group | University of <LOC> | Bank of <LOC> | <LOC> City Council
        | <PER> Foundation | <PER> Institute of <LOC> | <brand> Lab at <ORG:host> | <PER> Centre at <ORG:host>""",
    "ORG:host": "University of <LOC> | <LOC> College | <PER> Hospital",
    "title": "Dr | Professor | Mayor | Judge | Captain",
    "day": "Monday | Tuesday | Wednesday | Thursday | Friday | Saturday | Sunday",
    "when": "on <day> | in March | in October | last year | this week | before Easter | after the Summer break",
    "thing": "report | budget | contract | survey | Annual Review | Phase II trial | TV series | <brand> vaccine",
    "said": "said | announced | denied | warned | confirmed",
    "praised": "praised | criticised | approved | published | rejected | funded",
    "actor": "<PER> | <title> <PER> | <ORG> | <ORG> | the committee | a spokesperson",
    "clause": """<PER> joined <ORG> <when> | <actor> <praised> the <thing> <when> | <PER> was born in <LOC>
        | <ORG> opened an office in <LOC> | <title> <PER> travelled from <LOC> to <LOC> | <actor> thanked <actor>
        | <PER> , who works for <ORG> , <praised> the <thing> | heavy rain closed the roads near <LOC> <when>
        | <ORG> signed a deal with <ORG> | the <thing> was <praised> by <actor> | <ORG> hired <PER> as its director
        | students from <LOC> visited <ORG> | the <thing> will be ready <when>
        | nobody has read the <thing> in English""",
    "sentence": """<clause> . | <clause> . | <clause> . | <when> , <clause> . | <actor> <said> that <clause> .
        | however , <clause> . | according to <actor> , <clause> .""",
}


def write_sample(output_directory: Path) -> None:
    """Writes train.jsonl, dev.jsonl and test.jsonl to `output_directory`. The output is deterministic."""
    rng = random.Random(_SEED)
    for split, document_count in _DOCUMENT_COUNTS.items():
        documents = []
        for document_number in range(1, document_count + 1):
            sentences = [_generate_sentence(rng) for _ in range(_SENTENCES_PER_DOCUMENT)]
            documents.append(Document(sentences, f"synthetic-{split}-{document_number}"))
        write(documents, output_directory / f"{split}.jsonl")


def _generate_sentence(rng: random.Random) -> Sentence:
    tokens: list[str] = []
    entities: list[Span] = []

    def expand_rule(rule_name: str) -> None:
        start = len(tokens)
        alternative = rng.choice(_GRAMMAR_RULES[rule_name].split("|"))
        for symbol in alternative.split():
            symbol_name = symbol[1:-1]
            if not symbol.startswith("<"):
                tokens.append(symbol)
            elif symbol_name in _NAME_ENDINGS:
                tokens.append(_generate_name(rng, symbol_name))
            else:
                expand_rule(symbol_name)
        label, _, _ = rule_name.partition(":")
        if label in _LABELS:
            entities.append(Span(start, len(tokens), label))

    expand_rule("sentence")
    first_token = tokens[0]
    tokens[0] = first_token[0].upper() + first_token[1:]
    return Sentence(tokens, sort_unique_spans(entities))


def _generate_name(rng: random.Random, name_type: str) -> str:
    """Returns one of over 100,000 names, so that few occur twice."""
    inventories = [_ONSETS, _VOWELS, _ONSETS, _VOWELS, _NAME_ENDINGS[name_type]]
    return "".join(rng.choice(inventory.split()) for inventory in inventories).capitalize()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a synthetic nested corpus.")
    parser.add_argument("output_directory", type=Path)
    write_sample(parser.parse_args().output_directory)
