"""The stand-off TEI of NKJP, the National Corpus of Polish: a directory of XML files for each document."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, parse

from nerdist.corpus.documents import Document, Sentence, Span, sort_unique_spans
from nerdist.corpus.formats.input_file import InputFile
from nerdist.corpus.messages import LineWarning, ReadWarning
from nerdist.errors import NerdistError

MORPHOSYNTAX_FILE = "ann_morphosyntax.xml"  # the tokens: the disambiguated segmentation, with corrected spelling
_ENTITY_FILE = "ann_named.xml"
_XML_ID = "{http://www.w3.org/XML/1998/namespace}id"


def read_documents(source: InputFile) -> list[Document]:
    """Reads one document. `source` is any file in its directory."""
    token_file = replace(source, path=source.path.with_name(MORPHOSYNTAX_FILE))
    entity_file = replace(source, path=source.path.with_name(_ENTITY_FILE))
    has_annotations = source.labelled and entity_file.path.exists()
    annotations = _read_sentence_elements(entity_file) if has_annotations else []
    annotations_by_sentence = {_get_referenced_id(annotation, "corresp"): annotation for annotation in annotations}

    sentences = []
    for element in _read_sentence_elements(token_file):
        annotation = annotations_by_sentence.get(element.get(_XML_ID, ""))
        sentences.append(_parse_sentence(element, annotation, token_file.path, entity_file))
    if sentences and source.labelled and not has_annotations:
        sentences[0] = replace(sentences[0], warnings=(ReadWarning.UNLABELLED_DOCUMENT,))
    return [Document(sentences, source.path.resolve().parent.name)]


def _read_sentence_elements(source: InputFile) -> list[Element]:
    with source.open_binary() as file:
        try:
            return parse(file).findall(".//{*}s")
        except ParseError as error:
            raise NerdistError(f"{source.path}:{error.position[0]}: not valid XML ({error}).") from None
        except (LookupError, ValueError) as error:
            raise NerdistError(f"{source.path}:1: cannot decode this XML ({error}).") from None


def _get_referenced_id(element: Element, attribute: str) -> str:
    """Returns the ID in a reference such as "ann_morphosyntax.xml#morph_1.1-s"."""
    return element.get(attribute, "").rpartition("#")[2]


def _parse_sentence(element: Element, annotation: Element | None, path: Path, entity_file: InputFile) -> Sentence:
    """Combines a sentence's element in the token file at `path` with its element in the entity file."""
    segments = element.findall("{*}seg")
    spans = []
    warnings = []
    try:
        entities = [] if annotation is None else _resolve_entities(annotation, segments)
        for entity_id, indices, label in entities:
            if _is_contiguous(indices):
                spans.append(Span(min(indices), max(indices) + 1, label))
            else:
                line = _find_line(entity_file, entity_id)
                warnings.append(LineWarning(ReadWarning.DISCONTINUOUS_SPAN, line, file=entity_file.name))
    except KeyError, ValueError, RecursionError:
        raise NerdistError(
            f"{entity_file.name}: an entity of {element.get(_XML_ID)} has no type, or points outside its sentence."
        ) from None
    tokens = [segment.findtext("{*}fs/{*}f[@name='orth']/{*}string", "") for segment in segments]
    no_space_indices = [index for index, segment in enumerate(segments) if index and _has_no_space_before(segment)]
    extra = {"no_space_before": no_space_indices} if no_space_indices else {}
    return Sentence(tokens, sort_unique_spans(spans), str(path), 1, extra=extra, warnings=tuple(warnings))


def _find_line(source: InputFile, element_id: str) -> int:
    """Returns the line on which an element has `element_id`, or 1, as ElementTree keeps no positions."""
    with source.open_binary() as file:
        attribute = f'id="{element_id}"'.encode()
        return next((number for number, line in enumerate(file, 1) if attribute in line), 1)


def _resolve_entities(annotation: Element, segments: list[Element]) -> list[tuple[str, set[int], str]]:
    """Returns the ID, token indices and label of each entity. An entity points to tokens and to other entities."""
    entities_by_id = {entity.get(_XML_ID, ""): entity for entity in annotation.iterfind("{*}seg")}
    indices_by_id = {segment.get(_XML_ID): {index} for index, segment in enumerate(segments)}

    def resolve_indices(element_id: str) -> set[int]:
        if element_id not in indices_by_id:
            indices: set[int] = set()
            for pointer in entities_by_id[element_id].iterfind("{*}ptr"):
                indices |= resolve_indices(_get_referenced_id(pointer, "target"))
            indices_by_id[element_id] = indices
        return indices_by_id[element_id]

    return [
        (entity_id, resolve_indices(entity_id), _parse_label(entity)) for entity_id, entity in entities_by_id.items()
    ]


def _is_contiguous(indices: set[int]) -> bool:
    return max(indices) - min(indices) < len(indices)


def _has_no_space_before(segment: Element) -> bool:
    return segment.find("{*}fs/{*}f[@name='nps']") is not None


def _parse_label(entity: Element) -> str:
    """Returns an entity's type and its subtype, if any, such as "persName_surname"."""
    features = {}
    for feature in entity.iterfind("{*}fs/{*}f"):
        for child in feature:
            features[feature.get("name")] = child.get("value", "")
    subtype = features.get("subtype")
    return f"{features['type']}_{subtype}" if subtype else features["type"]
