"""Virtual machines: their images, their CPUs, and how QEMU and libvirt start them."""
