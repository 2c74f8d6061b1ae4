"""Messages whose advice is worded differently by the Python API and the command line."""

import enum
from collections.abc import Mapping
from typing import Any, Self


class Hint(enum.Enum):
    """A part of a message that depends on the interface. Its value is the Python API's wording."""

    BY = "by="
    CATEGORICAL = "make the column categorical"
    CLASSES = "factor=True"
    CLUSTER = "cluster="
    CONVERT = "Convert them"
    INTERACTION = "interaction="
    KEEP_FEWER = "Pass a small p_threshold=, or top=, to keep only the best."
    MISSING = "missing="
    NO_CODE = "missing=np.nan"
    NO_SUCH_COLUMN = ""
    ONEWAY = "; for one factor alone use fastanova.oneway"
    P_THRESHOLD = "p_threshold"
    REFERENCE = "reference="
    RESPONSE_ONCE = "give the response once: on the left of ~, or as y="
    ROBUST = 'cov="robust"'
    SEE_STATUS = "; see .status"
    SET_MISSING = "set it to missing"
    SET_NAN = "set them to NaN"
    TYPE_TWO = "type=2"


class Message(str):
    """Text for an error or a warning, which remembers its parts."""

    parts: tuple[str | Hint, ...]

    def __new__(cls, *parts: str | Hint) -> Self:
        parts = tuple(x for part in parts for x in getattr(part, "parts", [part]))
        message = super().__new__(cls, "".join(getattr(part, "value", part) for part in parts))
        message.parts = parts
        return message

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.parts

    def spelled(self, spellings: Mapping[Hint, str]) -> str:
        return "".join(spellings[x] if isinstance(x, Hint) else x for x in self.parts)
