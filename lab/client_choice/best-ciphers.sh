#!/bin/sh
# Prints the data-ciphers line that suits this CPU, for an OpenVPN client's config.
# The line needs OpenVPN 2.5 or later, and OpenVPN 3 ignores it. It names only AEAD ciphers, so a
# server that has none of them refuses the client; for such a server, append its cipher.
#
# OpenSSL is asked first, since it knows what it will really use: a hypervisor or
# OPENSSL_ia32cap may hide what the chip has.
export LC_ALL=C

has_aes() {
    settings=$(openssl info -cpusettings 2>/dev/null)
    word=$(echo "$settings" | sed -n 's/^OPENSSL_[a-z0-9]*cap=0x\([0-9a-fA-F]*\).*/0000000000000000\1/p')
    case $settings in
    OPENSSL_ia32cap=0x*) echo "$word" | grep -Eq '[2367abefABEF].{14}$' ;; # bit 57
    OPENSSL_armcap=0x*) echo "$word" | grep -Eq '[4567cdefCDEF]$' ;;      # bit 2
    *)
        grep -Eqs '^(flags|Features)[[:space:]]*:.* aes( |$)' /proc/cpuinfo ||
            sysctl machdep.cpu.features hw.optional.arm.FEAT_AES 2>/dev/null |
            grep -Eq ' AES |FEAT_AES: 1'
        ;;
    esac
}

if has_aes; then
    echo "data-ciphers AES-256-GCM:AES-128-GCM:CHACHA20-POLY1305"
else
    echo "data-ciphers CHACHA20-POLY1305:AES-256-GCM:AES-128-GCM"
fi
