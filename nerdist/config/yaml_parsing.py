"""The YAML dialect of recipes and of --set values."""

from typing import Any

import yaml

from nerdist.errors import NerdistError


def _select_implicit_resolvers() -> dict[str | None, list[Any]]:
    """Returns SafeLoader's resolvers for null and for merge keys, by a scalar's first character."""
    selected = {}
    for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items():
        selected[first_character] = [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    return selected


class _StringLoader(yaml.SafeLoader):
    """Leaves scalars other than null as strings, for pydantic to convert. YAML reads Norwegian's `no` as false."""

    yaml_implicit_resolvers = _select_implicit_resolvers()

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Rejects a duplicate key, of which PyYAML would silently keep the last."""
        seen_keys = set()
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"'{key}' is given twice", problem_mark=key_node.start_mark)
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def parse_yaml(content: str | bytes, source_name: str) -> Any:
    """Parses a file's bytes or an option's string. Errors name `source_name`, and for bytes the line number."""
    try:
        return yaml.load(content, _StringLoader)
    except yaml.MarkedYAMLError as error:
        location = source_name
        if error.problem_mark and isinstance(content, bytes):
            location += f":{error.problem_mark.line + 1}"
        raise NerdistError(f"{location}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise NerdistError(f"{source_name}: not UTF-8 text. Save it as UTF-8.") from None
