"""Reads a machine's temperature, clock rate, throttling and energy use, where it has sensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from analysis.formats.result import Health
from lab.machines.machine import Machine

# The script prints a `name value` line for each sensor that exists. $1 is the number of the core.
# It reads the cooling devices that slow the CPU down, and skips fans.
READ_SENSORS = r"""
show() { [ -r "$2" ] && read -r value <"$2" && echo "$1 $value"; }
cpu=/sys/devices/system/cpu/cpu$1
for zone in /sys/class/thermal/thermal_zone*; do show temperature "$zone/temp"; done
show frequency "$cpu/cpufreq/scaling_cur_freq"
for count in "$cpu"/thermal_throttle/*_throttle_count; do show throttlings "$count"; done
show frequency_limit "$cpu/cpufreq/scaling_max_freq"
for device in /sys/class/thermal/cooling_device*; do
    grep -qsE '^((thermal-)?(cpufreq|idle)|Processor|intel_powerclamp|TCC)' "$device/type" ||
        continue
    show cooling_state "$device/cur_state"
    show throttlings "$device/stats/total_trans"
done
for monitor in /sys/class/hwmon/hwmon*; do
    grep -qs ^rpi_volt "$monitor/name" && show low_voltage "$monitor/in0_lcrit_alarm"
done
for package in /sys/class/powercap/intel-rapl:?; do
    grep -qs ^package "$package/name" && show energy "$package/energy_uj" &&
        show energy_range "$package/max_energy_range_uj"
done
vcgencmd get_throttled 2>/dev/null ||
    show throttled /sys/devices/platform/soc/soc:firmware/get_throttled
vcgencmd measure_clock arm 2>/dev/null
"""

# Bits of a Raspberry Pi's `get_throttled` value. The firmware sets a bit while its condition lasts.
# It also sets the bit 16 places higher, which stays set.
_UNDER_VOLTAGE, _ANY_LIMIT = 0x1, 0xF


@dataclass(frozen=True)
class SensorReading:
    at_ns: int
    values: Mapping[str, list[int]]


def parse_sensors(text: str) -> dict[str, list[int]]:
    """Parses the output of READ_SENSORS into each name's values, one for each sensor."""
    values: dict[str, list[int]] = {}
    for name, number in re.findall(
        r"(?m)^(\w+)(?:\(\d+\))?[ =]((?:0x)?[0-9a-f]{1,16}|-\d{1,6})$", text
    ):
        if name == "throttled" or number.lstrip("-").isdecimal():
            values.setdefault(name, []).append(int(number, 16 if name == "throttled" else 10))
    # The firmware reports the real clock rate, in Hz. The kernel shows only the rate it asked for.
    if "frequency(" in text and values.get("frequency"):
        values["frequency"] = [values["frequency"][-1] // 1000]
    return values


def _read(machine: Machine, core: int) -> SensorReading:
    said = machine.attempt(["sh", "-c", READ_SENSORS, "sh", core]).stdout
    return SensorReading(machine.now_ns(), parse_sensors(said))


@cache
def _has_sensors(machine: Machine) -> bool:
    return bool(_read(machine, 0).values)


def read(machine: Machine, core: int) -> SensorReading | None:
    return _read(machine, core) if _has_sensors(machine) else None


def between(before: SensorReading, after: SensorReading) -> Health:
    """Returns the temperature, clock rate, throttling and power between two readings."""

    def both(name: str) -> list[tuple[int, int]]:
        return list(zip(before.values.get(name, []), after.values.get(name, []), strict=False))

    def highest(name: str) -> tuple[float, float] | None:
        """Returns both readings of the highest sensor, from millidegrees or kHz to °C or MHz."""
        first, last = max(both(name), key=sum, default=(0, 0))
        return (first / 1000, last / 1000) if last else None

    health = Health(temperature_celsius=highest("temperature"), frequency_mhz=highest("frequency"))
    # Each sensor that exists adds one answer to the question whether the CPU was throttled.
    signs = [last > first for first, last in both("throttlings")]
    signs += [bool(first or last) for first, last in both("cooling_state")]
    signs += [first != last for first, last in both("frequency_limit")]
    low_voltage = [bool(first or last) for first, last in both("low_voltage")]
    for first, last in both("throttled"):
        # A Pi's limit counts if it held at either reading, or if its sticky bit was set in between.
        limits = first | last | (last & ~first) >> 16
        signs.append(bool(limits & _ANY_LIMIT))
        low_voltage.append(bool(limits & _UNDER_VOLTAGE))
    health.under_voltage = any(low_voltage) if low_voltage else None
    health.throttled = any(signs + low_voltage) if signs or low_voltage else None
    # An energy counter wraps round at its range.
    wraps = zip(both("energy"), after.values.get("energy_range", []), strict=False)
    if microjoules := sum((last - first) % (wrap + 1) for (first, last), wrap in wraps if wrap > 0):
        health.watts = microjoules * 1e3 / max(after.at_ns - before.at_ns, 1)
    return health
