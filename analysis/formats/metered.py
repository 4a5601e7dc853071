"""Tells what a figure means, which depends on the meter that measured it."""

from scenarios.meters import MeterRow


class Metered:
    """A base for each stored record that has a figure. A subclass must implement `meter`."""

    @property
    def meter(self) -> MeterRow:
        raise NotImplementedError

    @property
    def unit(self) -> str:
        return self.meter.unit

    @property
    def is_throughput(self) -> bool:
        """Tells whether the figure is a rate in real time, of which more is better.

        Otherwise it is a cost, and the record's rates and latencies mean nothing.
        """
        return not self.meter.is_cost

    @property
    def drifts(self) -> bool:
        """Tells whether the figure changes with the machine's own speed from run to run."""
        return self.meter.drifts

    def speed_of(self, figure: float) -> float:
        """Returns the figure, or the inverse of a cost, so that more is always better."""
        return figure if self.is_throughput else 1 / figure
