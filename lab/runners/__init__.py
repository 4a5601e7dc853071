"""Runners provide linked endpoints. Nothing above them asks which one it has.

To add one, subclass Runner in a module of its own, name it here and in Scenario.runner.
"""

RUNNERS = {
    "netns": "lab.runners.netns:NetnsRunner",
    "qemu": "lab.runners.qemu:QemuRunner",
    "vagrant": "lab.runners.vagrant:VagrantRunner",
    "ssh": "lab.runners.ssh:SshRunner",
}
