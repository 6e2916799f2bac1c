"""Sharing keyword parameters between functions, so that each parameter is declared once."""

from collections.abc import Callable, Collection
from inspect import Parameter, signature
from typing import Any


def expand_keywords[Function: Callable[..., Any]](
    target: Callable[..., Any], *, exclude: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Returns a decorator for a function that forwards its `**options` to `target`.

    In the function's signature, which `help`, notebooks and Typer read, it replaces `**options` by the keyword
    parameters of `target`, except those in `exclude`.
    """

    def decorate(function: Function) -> Function:
        original_signature = signature(function)
        *parameters, _ = original_signature.parameters.values()
        excluded_names = {*exclude, *(parameter.name for parameter in parameters)}
        annotations = dict(function.__annotations__)
        for name, parameter in signature(target).parameters.items():
            if parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD) and name not in excluded_names:
                parameters.append(parameter)
                annotations[name] = parameter.annotation
        function.__annotations__ = annotations
        function.__signature__ = original_signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return function

    return decorate
