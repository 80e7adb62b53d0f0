"""A survey's output files. All of them are generated from the store alone."""

from functools import partial
from pathlib import Path

WORKBOOK_NAME = "survey.xlsx"


def write_outputs(directory: Path) -> list[Path]:
    """Write the CSV files, workbook, GIS files and page of the survey in `directory`.

    Return the files that keep their old contents because another program, such as Excel, has locked them.
    A file that the user has changed is kept too, and its new version is written beside it.
    """
    from permway.report.gis import GEOPACKAGE_NAME, GIS_SUFFIXES, build_layers, write_geopackage, write_layer
    from permway.report.kinds import get_kind_spec
    from permway.report.output_files import OutputFiles
    from permway.report.page.rendering import PAGE_NAME, write_page
    from permway.report.register_workbook import REGISTER_WORKBOOK_NAME, write_register_workbook
    from permway.report.sheets import write_csv
    from permway.report.workbook import write_workbook
    from permway.survey.decisions import Decision
    from permway.survey.register_records import RegisterSheet
    from permway.survey.store import Store

    files = OutputFiles(directory, last_written_name=PAGE_NAME)
    with Store.open(directory) as store:
        version = store.count(Decision)
        kind_spec = get_kind_spec(store)
        sheets = kind_spec.read_sheets(store)
        files.write_file(WORKBOOK_NAME, partial(write_workbook, store, sheets))
        for sheet in sheets:
            # An existing file is rewritten even with no rows, since a review can remove the last work site or defect.
            if sheet.stem and (sheet.is_listed or (directory / f"{sheet.stem}.csv").exists()):
                files.write_file(f"{sheet.stem}.csv", partial(write_csv, sheet))
        layers = list(build_layers(store, sheets, kind_spec.gis_layers))
        if any(len(layer.geometries) for layer in layers) or (directory / GEOPACKAGE_NAME).exists():
            files.write_file(GEOPACKAGE_NAME, partial(write_geopackage, store, layers))
        for layer in layers:
            if len(layer.geometries) or (directory / f"{layer.name}.gpkg").exists():
                for suffix in GIS_SUFFIXES:
                    files.write_file(layer.name + suffix, partial(write_layer, layer))
        if store.count(RegisterSheet):
            files.write_file(REGISTER_WORKBOOK_NAME, partial(write_register_workbook, store))
        files.write_file(PAGE_NAME, partial(write_page, store))
        if store.count(Decision) == version:  # otherwise a decision arrived meanwhile, and has marked them stale
            files.update_stale_marker()
    return files.locked_paths
