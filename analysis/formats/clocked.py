"""Tells what a figure means, which depends on the clock that measured it."""

from scenarios.clocks import ClockRow


class Clocked:
    """A base for each stored record that has a figure. A subclass must implement `clock_row`.

    The real clock gives a throughput, and the instruction clock gives a cost. Other code asks
    these properties, and so need not know which clock ran.
    """

    @property
    def clock_row(self) -> ClockRow:
        raise NotImplementedError

    @property
    def unit(self) -> str:
        return self.clock_row.unit

    @property
    def more_is_better(self) -> bool:
        return not self.clock_row.counts_instructions

    @property
    def is_throughput(self) -> bool:
        """Tells whether the figure is a rate in real time.

        If it is not, the record's rates and latencies mean nothing.
        """
        return not self.clock_row.counts_instructions

    @property
    def drifts(self) -> bool:
        """Tells whether the figure changes with the machine's own speed from run to run."""
        return self.clock_row.drifts

    def speed_of(self, figure: float) -> float:
        """Returns the figure, or the inverse of a cost, so that more is always better."""
        return figure if self.more_is_better else 1 / figure
