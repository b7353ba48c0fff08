"""jsonargparse's errors as one line that names the cause.

For a key that takes several types, such as `trainer.logger`, it gives a reason for each type. Only its text has them
all: the chain of exceptions keeps the first, which may be that a list is not a logger.
"""

import re

from torch_boost.cli.flags import one_line

UNION_ERROR = r"Does not validate against any of the Union subtypes .*? Errors: (?P<reasons>.*) Given value type: .*"
OTHER_TYPE = r"- (Expected a <class '[\w.]+'>|Not a valid subclass of .*?\(implicit class_path\))"
MISSING_PACKAGE = r"class_path '[\w.]*?(?P<name>\w+)': .*`pip install -U '(?P<requirement>.+?)'`"  # Lightning's hint


def explain(error: Exception) -> str:
    """Return the cause of an error in parsing or constructing a config. One of an unknown form is kept whole."""
    text = one_line(error)
    if missing := re.search(MISSING_PACKAGE, text):
        return (
            f"{missing['name']} requires a package that is missing. Run pip install '{missing['requirement']}', or "
            "leave it out."
        )

    union = re.search(UNION_ERROR, text)
    if union is None:
        return text
    cause = re.sub(OTHER_TYPE, "", union["reasons"]).strip(" -")
    return text[: union.start()] + cause if cause else text
