"""Defines the kinds of number that a stored document may hold.

The bounds are far from any real figure. They keep a damaged file from overflowing later arithmetic,
so that the lab can refuse the file with an error that names it.
"""

from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(ge=0, le=10**18)]
Whole = Annotated[int, Field(ge=-(10**18), le=10**18)]
Real = Annotated[float, Field(ge=-1e18, le=1e18)]
Amount = Annotated[float, Field(ge=0, le=1e18)]
Positive = Annotated[float, Field(ge=1e-12, le=1e18)]
PositiveCount = Annotated[int, Field(ge=1, le=10**18)]
Share = Annotated[float, Field(ge=0, le=1)]
