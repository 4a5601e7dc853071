"""The unit of `watch` under a running systemd, beside an OpenVPN that Debian's unit starts."""

import re

import pytest

from bench.rig import ROOT, quiet_session
from lab.runners.qemu import QemuRunner
from lab.setup.cache import cache_root
from scenarios.parse import parse_scenario
from tests.systems.mirror_guest import MOUNT_THIS_MACHINE, mirror_guest

pytestmark = pytest.mark.systems

# It talks to itself on loopback. The steps stop it now and then, which gives `watch` a cause to
# save, and leaves the emulated core free.
SERVER = "dev tun\nifconfig 198.19.0.1 198.19.0.2\nlocal 127.0.0.1\nremote 127.0.0.1 9"
STEPS = """
exec >/said 2>&1
trap 'journalctl -o cat | grep -v ECONNREFUSED | tail -40; systemctl exit' EXIT
systemctl start openvpn-server@office
systemctl start ovpnlab-watch
python3 -c "import socket, time
udp = socket.socket(2, 2)
while True: udp.sendto(b'x', ('198.19.0.2', 9)); time.sleep(0.1)" &
pid=$(systemctl show --value -p MainPID openvpn-server@office)
for attempt in $(seq 90); do
    ls /var/lib/ovpnlab-watch/*/report.html 2>/dev/null && break
    [ "$(systemctl show --value -p NRestarts ovpnlab-watch)" = 0 ]
    kill -STOP $pid; sleep 5; kill -CONT $pid; sleep 5
done
sleep 5
python3 -c "import urllib.request as r; print(r.urlopen('http://127.0.0.1:9731/metrics').read().decode())"
cat /var/lib/ovpnlab-watch/*/report.txt
systemctl stop ovpnlab-watch
systemctl show -p Result ovpnlab-watch
"""
# Only the lab's table of function names is copied. The service builds its programs itself.
BOOT = f"""{MOUNT_THIS_MACHINE}
cd root
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount --rbind /dev dev
mount -t tmpfs run run
mkdir -p run/openvpn-server etc/openvpn/server var/cache/ovpnlab-watch/ovpnlab
ln -sfn "$1" opt/ovpnlab
cp -r ".$2" var/cache/ovpnlab-watch/ovpnlab/names
cp ".$1/deploy/ovpnlab-watch.service" etc/systemd/system
echo "$3" >etc/openvpn/server/office.conf
echo "$4" >steps.sh
printf '[Unit]\\nWants=systemd-journald.service\\n[Service]\\nExecStart=sh -e /steps.sh\\n' \\
    >etc/systemd/system/steps.service
rm -f etc/systemd/system/*.wants/* lib/systemd/system/sysinit.target.wants/* etc/fstab
busybox pivot_root . mnt
container=test exec /lib/systemd/systemd --unit=steps.service
"""


def test_the_unit_lets_watch_build_sample_save_and_serve(root, needs, monkeypatch):
    needs("systemctl")
    with quiet_session() as session:
        session.lock = lambda _: None  # Nothing here depends on this machine's clock.
        QemuRunner(session).check(parse_scenario({"runner": "qemu", "arch": "x86_64"}))
        with mirror_guest(session, monkeypatch, "Haswell") as guest:
            words = ROOT, cache_root() / "names", SERVER, STEPS
            done = guest.attempt(["unshare", "-mpf", "sh", "-ec", BOOT, "sh", *words], 400)
            said = guest.text("/tmp/changes/said") or done.stdout + done.stderr
    print(said)
    assert 'ovpnlab_cause{code="blocked",server="office"} 1' in said
    assert "-blocked/report.html" in said and "Result=success" in said
    assert re.search(r"Samples: [1-9]", said)
