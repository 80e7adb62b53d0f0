"""The owner's types: which column holds them, and the class map that says which class each is."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from permway.assets.owner_register.class_inference import ClassesByType, Evidence, score_type_column
from permway.assets.owner_register.columns import LOCATION_COLUMNS, TYPE_HEADINGS
from permway.assets.owner_register.reading import Register
from permway.assets.pairing import get_class_key
from permway.errors import InputError, attach_parameter
from permway.files.numbers import MISSING_VALUE_MARKERS
from permway.files.tables import normalize_text, read_table
from permway.survey.records import Fact, Notice
from permway.survey.register_records import TypeMapping

CLASS_MAP_COLUMNS = {
    "type": ("type", "owner type", "register type", "asset type", "from"),
    "class": ("class", "survey class", "permway class", "to"),
}
MIN_SCORE_GAIN = 3  # rows, for a column to be chosen over one with a likelier heading; chosen by inspection
MAX_DESCRIBED_TYPES = 12  # keeps the summary short
_NUMBERED_WORD = re.compile(r"\S*\d\S*")


@dataclass(frozen=True)
class TypeColumn:
    heading: str  # empty if the register has none
    names: list[str]  # one per row
    is_likely: bool = False  # by its heading

    @property
    def keys(self) -> list[str]:
        return list(map(get_class_key, self.names))


def list_type_columns(register: Register) -> list[TypeColumn]:
    """Return what could give the rows' types, likeliest first. Where a sheet lacks the column, its name is the type."""
    rows, ranks = register.rows, {normalize_text(heading): rank for rank, heading in enumerate(TYPE_HEADINGS)}
    has_sheets = rows[0].sheet != rows[-1].sheet
    main_names = [row.get_text("type") if "type" in row.headings or not has_sheets else row.sheet for row in rows]
    main_heading = next((row.headings["type"] for row in rows if "type" in row.headings), "")
    columns = [TypeColumn(main_heading, main_names if main_heading else [""] * len(rows), bool(main_heading))]
    used = {row.headings[name] for row in rows for name in LOCATION_COLUMNS if name in row.headings}
    headings = dict.fromkeys(heading for cells in register.cells for heading in cells if heading not in used)
    for heading in sorted(headings, key=lambda heading: ranks.get(normalize_text(heading), len(ranks))):
        names = [cells.get(heading, "") for cells in register.cells]
        is_likely = normalize_text(heading) in ranks
        if is_likely or any(letter.isalpha() for name in set(names) for letter in name):
            columns.append(TypeColumn(heading, names, is_likely))
            # In "Mast G/114", only the word is the type.
            columns.append(
                TypeColumn(heading, [" ".join(_NUMBERED_WORD.sub("", name).split()) for name in names], is_likely)
            )
    if has_sheets:
        columns.append(TypeColumn("the sheets' names", [row.sheet for row in rows]))
    return [
        TypeColumn(column.heading, [_clean_type_name(name) for name in column.names], column.is_likely)
        for column in columns[: 1 if register.is_export else None]
    ]


def choose_type_column(columns: Sequence[TypeColumn], known_types: Collection[str], evidence: Evidence) -> TypeColumn:
    """A heading such as `Class` may mean a condition class, so the column that best predicts the classes is chosen."""
    best, best_score = columns[0], -MIN_SCORE_GAIN
    for column in columns:
        keys = column.keys
        known_count = sum(key in known_types for key in keys) if column.is_likely else 0
        score = score_type_column(keys, evidence) + known_count
        if score >= best_score + MIN_SCORE_GAIN or (known_count and score > best_score):
            best, best_score = column, score
    return best


def read_class_map(path: Path, class_names: Mapping[str, str]) -> tuple[ClassesByType, list[Notice]]:
    """`class_names` has the survey's classes by key. A type has a row for each of its classes, or one with none."""
    classes_by_type, notices = defaultdict[str, list[str]](list), []
    with attach_parameter("class_map"):
        for row in read_table(path, CLASS_MAP_COLUMNS, required=["type", "class"]).rows:
            name = _clean_type_name(row.get_text("class"))
            class_key, classes = get_class_key(name), classes_by_type[get_class_key(row.get_text("type"))]
            if class_key in class_names:
                classes += {class_key} - set(classes)
            elif close_keys := get_close_matches(class_key, class_names, n=1, cutoff=0.8):
                raise row.create_error(f"the survey has no class {name!r}. Is it {class_names[close_keys[0]]}?")
            elif class_key:
                message = f"{name} is none of the survey's classes ({', '.join(sorted(class_names.values()))})."
                notices.append(Notice("class_map_unknown_class", f"{path.name}, row {row.line}", message))
    classes_by_type.pop("", None)
    if not classes_by_type:
        raise InputError("lists no type. Give a row for each type and its class.", path=path, parameter="class_map")
    return dict(classes_by_type), notices


def build_type_mappings(
    type_names: Sequence[str],
    paired_classes: Sequence[str],
    classes_by_type: ClassesByType,
    given_types: Collection[str],
    class_names: Mapping[str, str],
) -> list[TypeMapping]:
    """`type_names` and `paired_classes` have an item for each surveyed row; an unpaired row's class is empty."""
    keys = list(map(get_class_key, type_names))
    name_by_key, pair_counts = (
        dict(zip(keys[::-1], type_names[::-1], strict=True)),
        Counter(zip(keys, paired_classes, strict=True)),
    )
    row_counts = Counter(filter(None, keys))
    mappings = []
    for type_key, row_count in row_counts.most_common():
        for class_key in classes_by_type.get(type_key) or [""]:
            basis = "class map" if type_key in given_types else "name" if class_key == type_key else "position"
            pair_count = pair_counts[type_key, class_key] if class_key else 0
            mappings.append(
                TypeMapping(name_by_key[type_key], class_names.get(class_key, ""), row_count, pair_count, basis)
            )
    return mappings


def describe_types(mappings: Sequence[TypeMapping], heading: str) -> Iterator[Fact]:
    """Yield the conclusions, unless every type has the name of its class."""
    conclusions = [
        f"{mapping.type_name} is {mapping.class_name} ({mapping.pair_count} of {mapping.row_count} rows)"
        for mapping in mappings
        if mapping.class_name and mapping.basis != "name"
    ]
    unmapped = [mapping.type_name for mapping in mappings if not mapping.class_name]
    sentences = [_join_truncated(conclusions)] if conclusions else []
    sentences += [f"No class, so not covered: {_join_truncated(unmapped)}"] if unmapped else []
    yield Fact("register_type_column", "Types from", heading)
    if sentences:
        text = ". ".join([*sentences, "To correct this, edit class_map.csv and give it with --class-map."])
        yield Fact("register_types", "Types", text, headline=True)


def _join_truncated(items: Sequence[str]) -> str:
    omitted_count = len(items) - MAX_DESCRIBED_TYPES
    return "; ".join([*items[:MAX_DESCRIBED_TYPES], *[f"and {omitted_count:,} more"] * (omitted_count > 0)])


def _clean_type_name(name: str) -> str:
    return "" if name.lower() in MISSING_VALUE_MARKERS or not get_class_key(name) else name
