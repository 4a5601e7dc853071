#!/bin/sh
# Called by udhcpc. It takes an address and no route: a guest has no way out.
# shellcheck disable=SC2154
[ "$1" != bound ] || /usr/sbin/ip address add "$ip/$mask" dev "$interface"
