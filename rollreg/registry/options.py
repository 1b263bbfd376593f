"""A format's options, which are the keyword parameters of its functions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rollreg.errors import UsageError
from rollreg.support.names import unknown_name

_Parameter = inspect.Parameter


def _parameters(function: Callable[..., Any], skip: int) -> dict[str, _Parameter] | None:
    """The options of a function after its first `skip` arguments. None if it takes any."""
    parameters = list(inspect.signature(function).parameters.values())
    if any(parameter.kind is _Parameter.VAR_KEYWORD for parameter in parameters):
        return None
    named = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
    return {parameter.name: parameter for parameter in parameters[skip:] if parameter.kind in named}


def option_names(function: Callable[..., Any] | None, *, skip: int) -> list[str]:
    """The options that a function names."""
    return list((function and _parameters(function, skip)) or ())


def require_options(
    function: Callable[..., Any], options: Mapping[str, Any], owner: str, *, skip: int
) -> None:
    """Refuse an option that the function lacks, and the lack of one that it needs."""
    parameters = _parameters(function, skip)
    if parameters is None:
        return
    for name in options.keys() - parameters.keys():
        raise unknown_name(f"{owner} option", name, parameters)
    for name, parameter in parameters.items():
        if parameter.default is _Parameter.empty and name not in options:
            raise UsageError(f"{owner} needs the option {name!r}")


def accepted_options(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Those options that a function of a source has parameters for."""
    parameters = _parameters(function, 1)
    return {k: v for k, v in options.items() if parameters is None or k in parameters}
