"""Makes up for what Wine 8 lacks and Windows has. `.ci/test-windows` copies it into the Python that it runs."""

import ntpath

ERROR_MORE_DATA = 234

_get_final_path_name = ntpath._getfinalpathname


def get_final_path_name(path):
    """Wine's GetFinalPathNameByHandle fails for a path of over 260 characters."""
    try:
        return _get_final_path_name(path)
    except OSError as error:
        if error.winerror != ERROR_MORE_DATA:
            raise
        return "\\\\?\\" + ntpath.abspath(path)


ntpath._getfinalpathname = get_final_path_name
