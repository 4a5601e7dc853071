"""Defines what a result stores of an OpenVPN that the lab built from source."""

from pydantic import Field

from analysis.formats.base import Model


class SourceBuild(Model):
    commit: str | None = Field(description="Null if the source is not in git")
    edited: bool = Field(description="Whether the code differs from that commit's")
    digest: str = Field(description="Of the files that the build reads")
    compiler: str = Field(description="The first line of its --version")
    flags: str
    configure: list[str] = Field(description="The options that `configure` was given")

    @property
    def revision(self) -> str:
        if not self.commit:
            return f"a source with the digest {self.digest}"
        edits = f" with uncommitted edits ({self.digest})" if self.edited else ""
        return f"commit {self.commit[:12]}{edits}"

    def __str__(self) -> str:
        return f"{self.revision}, by {self.compiler}, with {self.flags}"
