"""Let commands share options: one parameter of a command stands for a whole group of them."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

Command = Callable[..., None]


def with_group(
    name: str, make: Callable[..., object], parameters: Iterable[inspect.Parameter] = ()
) -> Callable[[Command], Command]:
    """Replace the parameter `name` by the options from which `make` builds its value.

    Those are `make`'s own parameters, unless others are given.
    """
    group = list(parameters or inspect.signature(make).parameters.values())

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> None:
            made = make(**{option.name: given.pop(option.name) for option in group})
            command(**given, **{name: made})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        options = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *group)]
        wrapper.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {option.name: option.annotation for option in options}
        return wrapper

    return decorate
