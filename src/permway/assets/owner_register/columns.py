"""The headings and words that owners' registers use. Headings are in order of preference."""

from permway.assets.poses.columns import COLUMNS as POSE_COLUMNS
from permway.files.degrees import COORDINATE_PAIRS
from permway.geo.chainage_columns import CHAINAGE_COLUMNS

LOCATION_COLUMNS = {
    **{name: POSE_COLUMNS[name] for pair in (*COORDINATE_PAIRS, ("latituderef", "longituderef")) for name in pair},
    **{name: headings for name, headings in CHAINAGE_COLUMNS.items() if name not in ("post", "chainage_offset")},
    "chainage": (
        *CHAINAGE_COLUMNS["chainage"],
        *("start chainage", "chainage from", "start mileage", "mileage from", "km from", "km position", "position km"),
        *("kilometre point", "kilometric point", "kilometrierung", "streckenkilometer", "stationing", "km m", "km+m"),
    ),
    "side": (
        *("side", "track side", "side of track", "side of line", "l/r", "left/right"),
        *("hand", "strona", "seite", "côté", "lado"),
    ),
    "offset": (
        *("offset", "lateral offset", "track offset"),
        *("offset from track", "offset from centreline", "offset from rail"),
        *("distance from track", "distance from centreline", "distance from rail", "odległość od osi", "abstand"),
    ),
    "line": (
        *("line", "line no", "line number", "line name", "line code", "elr"),
        *("route", "linia", "nr linii", "strecke", "ligne"),
    ),
}
# Without a column for a chainage or coordinates, one of these may hold the chainage.
VAGUE_COLUMNS = {"location": ("location", "position", "station", "distance", "lokalizacja", "położenie", "lage")}
ID_HEADINGS = (
    *("asset id", "asset number", "asset no", "structure number"),
    *("structure no", "structure id", "structure ref", "id"),
    *("reference", "ref", "number", "lokata", "no", "nr", "numer", "structure", "name", "nazwa", "lp"),
)
TYPE_HEADINGS = (
    *("asset type", "type", "structure type", "equipment type", "object type", "typ", "rodzaj", "asset class", "class"),
    *("class name", "category", "kind", "klasa", "asset", "equipment", "object", "item", "description"),
)
COLUMNS = {**LOCATION_COLUMNS, **VAGUE_COLUMNS, "id": ID_HEADINGS, "type": TYPE_HEADINGS}

# In English, Polish, German, French and Spanish, as `normalize_text` returns them.
LEFT_WORDS = {
    *("l", "left", "lh", "lhs", "lt", "lefthand", "leftside"),
    *("lewa", "li", "links", "g", "gauche", "i", "izquierda"),
}
RIGHT_WORDS = {
    *("r", "right", "rh", "rhs", "rt", "righthand", "rightside"),
    *("p", "prawa", "re", "rechts", "droite", "derecha"),
}

# The columns of assets.csv by which a survey's own export is recognized. Only there does `status` have a meaning.
EXPORT_HEADINGS = {"id", "class", "uncertaintym", "sightings", "status"}
