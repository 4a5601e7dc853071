"""Lists the costliest source lines of each function that has debug information."""

from collections import Counter

from pydantic import BaseModel, ConfigDict, Field

from tracing import stacks
from tracing.numbers import Share
from tracing.tally import Counts

_MOST_LINES = 3
_MIN_SHARE = 0.001  # A function is listed if it has this share of the samples, with its callees.


class FunctionLines(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    file: str = Field(description="The name of its source file")
    own: dict[int, Share] = Field(
        description="Its costliest lines, with their shares of the samples"
    )
    with_callees: dict[int, Share] = Field(description="The same, with all that each line calls")


def _costliest(lines: Counter[str], file: str, samples: int) -> dict[int, float]:
    places = ((place.rpartition(":"), count) for place, count in lines.most_common())
    found = [
        (int(line), min(count / samples, 1))
        for (name, _, line), count in places
        if name == file and line.isdecimal()
    ]
    return dict(found[:_MOST_LINES])


def lines_by_function(counts: Counts, samples: int) -> dict[str, FunctionLines]:
    """Returns the lines by each function's name. If two have the same, the costlier one stays."""
    found = {}
    for frame, lines in sorted(counts.lines_with_callees.items(), key=lambda item: item[1].total()):
        if lines.total() >= _MIN_SHARE * samples:
            file = lines.most_common(1)[0][0].rpartition(":")[0]
            found[stacks.split_frame(frame)[0]] = FunctionLines(
                file=file,
                own=_costliest(counts.own_lines.get(frame, Counter()), file, samples),
                with_callees=_costliest(lines, file, samples),
            )
    return found
