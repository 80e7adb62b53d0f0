"""Makes the headings of a table usable as keys and as field names."""

from collections.abc import Collection, Iterable


def make_unique(headings: Iterable[str], reserved: Collection[str] = ()) -> list[str]:
    """Number the repeated headings, whatever their case, and name the empty ones. `reserved` is in lower case."""
    names, used = [], set(reserved)
    for number, heading in enumerate(headings, start=1):
        name = " ".join(heading.split()) or f"Column {number}"
        while name.casefold() in used:
            name = f"{name} {number}"
        used.add(name.casefold())
        names.append(name)
    return names
