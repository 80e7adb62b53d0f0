"""The names that labelling tools give to the training, validation and test splits."""

import re

_SPLIT_NAME = re.compile(r"(train|val|test)(?:ing|id|idation)?\d*", re.IGNORECASE)


def parse_split_name(name: str) -> str | None:
    """Return `val` for `valid`, `Validation` or `val2017`, and None if `name` is not a split's."""
    match = _SPLIT_NAME.fullmatch(name)
    return match[1].lower() if match else None


def find_split_name(text: str) -> str | None:
    """Return the first split that a word of `text` names, as in `instances_train2017`."""
    words = re.split(r"[\W_]+", text)
    return next(filter(None, map(parse_split_name, words)), None)
