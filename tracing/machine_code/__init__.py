"""Programs as files: architectures, ELF and disassembly."""
