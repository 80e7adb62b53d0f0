"""The accepted headings of each pose column, in order of preference, as `normalize_text` returns them."""

from permway.files.degrees import HEMISPHERE_COLUMNS


def _append_suffixes(names: str, suffixes: str) -> list[str]:
    return [name + suffix for suffix in ("", *suffixes.split()) for name in names.split()]


def _append_degree_units(names: str) -> list[str]:
    return _append_suffixes(names, "deg degree degrees dd wgs84 eop")


def _append_metre_units(names: str) -> list[str]:
    return _append_suffixes(names, "m eop")


CALIBRATION_COLUMNS = ("principaloffsetxpx", "principaloffsetypx", "k1", "k2", "p1", "p2", "k3")
# Metashape's adjusted values, and the columns that they replace.
ESTIMATE_COLUMNS = {"z_est": "altitude"} | {
    f"{name}_est": name for name in ("x", "y", "yaw", "pitch", "roll", "omega", "phi", "kappa")
}
COLUMNS = {
    "photo": [
        *_append_suffixes("sourcefile path filepath file image photo img picture", "name"),
        *("name", "label", "nazwa", "plik", "nazwapliku", "zdjecie", "nazwazdjecia"),
        *_append_suffixes("photo image img camera event", "id number no"),
        *("id", "number", "no", "nr", "numer", "nrzdjecia", "index", "lp"),
    ],
    "latitude": _append_degree_units(
        "latitude lat gpslatitude gpslat ylatitude latitudey szerokosc szerokoscgeograficzna szer"
    ),
    "longitude": _append_degree_units(
        "longitude lon lng long gpslongitude gpslon xlongitude longitudex longtitude dlugosc dlugoscgeograficzna dl"
    ),
    **HEMISPHERE_COLUMNS,
    "easting": _append_metre_units("easting east xeasting eastingx eastings e wschod"),
    "northing": _append_metre_units("northing north ynorthing northingy northings n polnoc"),
    "x": _append_metre_units("x"),
    "y": _append_metre_units("y"),
    "altitude": _append_metre_units(
        "altitudewgs84 ellipsoidalheight ellipsoidheight ellh altitude alt absolutealtitude absalt gpsaltitude "
        "zaltitude altitudez heightz altitudeamsl elevation elev height wysokosc z h"
    ),
    "altituderef": ["gpsaltituderef"],
    "relativealtitude": _append_metre_units("relativealtitude rltalt relalt abovetakeoff"),
    "yaw": _append_degree_units("gimbalyaw camerayaw yaw heading azimuth azymut kurs odchylenie flightyaw"),
    "pitch": _append_degree_units("gimbalpitch camerapitch pitch pochylenie"),
    "roll": _append_degree_units("gimbalroll cameraroll roll przechylenie przechyl"),
    "omega": _append_degree_units("omega"),
    "phi": _append_degree_units("phi fi"),
    "kappa": _append_degree_units("kappa"),
    "accuracy": _append_metre_units(
        "accuracyhorizontal horizontalaccuracy horzaccuracy hacc stdhorizon rtkstdlat accuracy dokladnosc"
    ),
    "rtkflag": ["q"],
    "focalpx": [],
    "rollabout": [],
    "angleaccuracydeg": [],
    **{name: [] for name in (*CALIBRATION_COLUMNS, *ESTIMATE_COLUMNS)},
}
# Normalization drops a unit in brackets, but not the one in DJI's tag names, which take precedence over "Yaw".
for _angle in ("yaw", "pitch", "roll"):
    COLUMNS[_angle][:0] = [f"gimbal{_angle}degree", f"cameraorientationned{_angle}"]
