"""The options of a format or a transform, which are the keyword parameters of its functions."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rollreg.errors import UsageError
from rollreg.support.names import unknown_name

_Parameter = inspect.Parameter
REQUIRED = _Parameter.empty


def _parameters(function: Callable[..., Any], skip: int) -> tuple[dict[str, _Parameter], bool]:
    """Return a function's parameters after the first `skip`, and whether it takes `**options`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A compiled function need not have a signature.
        return {}, True
    kinds = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
    named = {each.name: each for each in parameters[skip:] if each.kind in kinds}
    return named, any(each.kind is _Parameter.VAR_KEYWORD for each in parameters)


def option_defaults(function: Callable[..., Any] | None, *, skip: int) -> dict[str, Any]:
    """Return a function's parameters after the first `skip`, with defaults or `REQUIRED`."""
    parameters = _parameters(function, skip)[0] if function else {}
    return {name: parameter.default for name, parameter in parameters.items()}


def require_options(
    function: Callable[..., Any],
    options: Mapping[str, Any],
    owner: str,
    *,
    skip: int,
    complete: bool = True,
    flag: str | None = None,
) -> None:
    """Raise `UsageError` unless a function can be called with these options.

    Args:
        function: A reader, a writer or the maker of a transform.
        options: What the user gave.
        owner: What messages call the function, such as "npz writer".
        skip: How many of its first parameters are no options: 1 for a reader's source.
        complete: Whether to refuse the lack of an option that has no default.
        flag: What precedes an option on the command line, if not `-o` or `-w`.
    """
    parameters, takes_any = _parameters(function, skip)
    for name in options:
        if name not in parameters and not takes_any:
            raise unknown_name(f"{owner} option", name, parameters)
    for name, parameter in parameters.items():
        if isinstance(options.get(name), str) and _is_switch(parameter):  # "no" would be true.
            raise UsageError(f"the {owner} option {name!r} is true or false, not {options[name]!r}")
        if complete and parameter.default is REQUIRED and name not in options:
            flag = flag or ("-o " if skip else "-w ")
            raise UsageError(
                f"{owner} needs the option {name!r}: pass {name}=..., "
                f"or {flag}{name}=... on the command line"
            )


def _is_switch(parameter: _Parameter) -> bool:
    if parameter.annotation in (bool | None, "bool | None"):
        return True
    only_bool = parameter.annotation in (bool, "bool", _Parameter.empty)
    return only_bool and isinstance(parameter.default, bool)


def accepted_options(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the options that `function(source, ...)` has parameters for."""
    parameters, takes_any = _parameters(function, 1)
    return {key: value for key, value in options.items() if takes_any or key in parameters}
