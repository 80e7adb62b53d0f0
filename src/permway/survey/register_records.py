"""The records of a comparison with an owner's register."""

from dataclasses import dataclass

from permway.survey.schema import map_to_table


@map_to_table("register_sheet")
@dataclass(frozen=True, slots=True)
class RegisterSheet:
    name: str  # empty unless the register is a workbook
    headings: tuple[str, ...]  # as typed, but unique
    is_export: bool = False  # a survey's own export, whose standard columns are not the owner's


@map_to_table("register_row")
@dataclass(frozen=True, slots=True)
class RegisterRow:
    id: int  # in the register's order
    sheet: str
    cells: tuple[str, ...]  # one for each of the sheet's headings
    exclusion: str = ""  # why it has no AssetChange


@map_to_table("type_mapping")
@dataclass(frozen=True, slots=True)
class TypeMapping:
    """One of the owner's types and one of its classes."""

    type_name: str
    class_name: str  # empty if the survey did not look for this type
    row_count: int  # of the type, where the survey looked
    pair_count: int  # of those rows, paired with an asset of this class
    basis: str  # name, position or class map
