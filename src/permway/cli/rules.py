"""`permway rules`"""

import sys


def rules() -> None:
    """Print the default ballast rules, to save and edit."""
    from permway.ballast.rules import read_default_rule_text

    # As bytes, since Windows would encode a redirected print in a code page that lacks the comments' symbols.
    sys.stdout.buffer.write(read_default_rule_text().encode())
