"""Builds the images of virtual machines, and starts them with QEMU or libvirt."""
