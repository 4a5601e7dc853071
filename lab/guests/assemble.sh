#!/bin/sh
# assemble.sh KERNEL_FLAVOUR SUITE TUNNEL_MODULE...
#
# Runs beside root/, which holds unpacked packages, and leaves: kernel, initrd, disk.img and
# packages.txt. The kernel and OpenVPN 2.7 come from the backports, which have DCO.
set -eu
here=$(dirname "$0")

# fetch PACKAGE...: all of them into debs/, or none.
fetch() {
    rm -rf fetching
    mkdir fetching
    (cd fetching && apt-get -qq download "$@") && mv fetching/* debs/
}

# A mirror may list files that it does not have yet, so older kernels are tried too. Newer ones
# are split over several packages.
mkdir debs linux boot
# shellcheck disable=SC2046
for image in $(apt-cache pkgnames linux-image- | grep -E "^linux-image-[0-9.]+\+deb[0-9]+-$1\$" | sort -rV); do
    fetch "$image" $(apt-cache depends "$image" |
        awk '/Depends: linux-(binary|modules)-[0-9]/ { print $2 }') && break
done

mv root/usr/sbin/openvpn root/usr/sbin/openvpn-2.6
if fetch "openvpn/$2-backports"; then
    dpkg-deb --fsys-tarfile debs/openvpn_*.deb | tar -xC root ./usr/sbin/openvpn
    ln -s openvpn root/usr/sbin/openvpn-2.7
else
    ln -s openvpn-2.6 root/usr/sbin/openvpn
fi
for deb in debs/*.deb root/var/cache/apt/archives/*.deb; do
    dpkg-deb -W "$deb"
done >packages.txt

mkdir -p linux/usr/lib
ln -s usr/lib linux/lib
for deb in debs/linux-*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -xC linux --keep-directory-symlink --exclude='*.dtb' \
        --exclude='*/kernel/sound' --exclude='*/drivers/gpu' --exclude='*/drivers/media' \
        --exclude='*/drivers/net/wireless' --exclude='*/drivers/net/ethernet'
done
cp "$(find linux -type f -name 'vmlinuz*' | head -n 1)" kernel
release=$(ls linux/lib/modules)
modules=$PWD/linux/lib/modules/$release
depmod -b "$PWD/linux" "$release"

# Copies modules with what they need, unpacked: an emulated CPU is slow at xz. The guest loads
# them in the order of the list, so it needs no udev.
take() {
    folder=$1
    shift
    mkdir -p "$folder"
    modprobe -C /dev/null -d "$PWD/linux" -S "$release" --show-depends -qa "$@" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r file; do
        name=$(basename "${file%.xz}")
        xz -dcf "$file" >"$folder/$name"
        echo "$name"
    done >"$folder/order"
}
take boot/modules virtio_pci virtio_mmio virtio_blk virtio_rng virtio_net ext4
shift 2
# Every accelerated cipher is tried, or DCO would settle for the generic one.
# shellcheck disable=SC2046
take root/usr/lib/ovpnlab tun veth macvlan 8021q bridge sch_netem sch_tbf tcp_bbr \
    crc32c nf_tables nft_chain_nat nft_nat nft_masq \
    ctr gcm crypto-chacha20 crypto-poly1305 chacha20poly1305 \
    $(find "$modules/kernel" -path '*/arch/*/crypto/*' -printf '%f\n' | sed 's/\.ko.*//' |
        grep -E 'aes|ghash|chacha|poly1305') "$@"

for applet in $(sed -n 's/^# applets: //p' "$here/init.sh"); do
    [ -e "root/usr/bin/$applet" ] || ln -s busybox "root/usr/bin/$applet"
done
install -m 755 "$here/init.sh" root/usr/sbin/init
install -D -m 755 "$here/dhcp.sh" root/usr/lib/ovpnlab/dhcp
printf 'root::0:0::/root:/bin/sh\nnobody:*:65534:65534::/:/bin/false\n' >root/etc/passwd
printf 'root::0:\nnogroup::65534:\n' >root/etc/group
rm -rf root/usr/share/doc root/usr/share/man root/usr/share/locale

mkdir -p boot/bin boot/dev boot/mnt
cp root/usr/bin/busybox boot/bin/
for applet in mount insmod switch_root; do ln -s busybox "boot/bin/$applet"; done
cat >boot/init <<'END'
#!/bin/busybox sh
mount -t devtmpfs dev /dev
while read -r module; do insmod "/modules/$module"; done </modules/order
mount -t ext4 -o ro /dev/vda /mnt && mount --move /dev /mnt/dev && exec switch_root /mnt /sbin/init
END
chmod 755 boot/init
(cd boot && find . | cpio --quiet -o -H newc -R 0:0) >initrd

# Neither apt's files nor its settings, which may hold a mirror's password, go into the guest.
mkdir disk
cp -al root/usr root/etc disk/
rm -rf disk/etc/apt disk/etc/fstab
for link in root/*; do if [ -L "$link" ]; then cp -a "$link" disk/; fi; done
mkdir -p disk/etc/dropbear disk/dev disk/proc disk/sys disk/run disk/tmp disk/root disk/var
fakeroot mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -d disk disk.img \
    "$(($(du -sm disk | cut -f 1) + 48))M" >/dev/null
rm -rf fetching debs linux boot disk
