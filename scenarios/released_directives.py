"""Lists every directive of OpenVPN 2.3.0 to 2.7.6, its arguments and the releases that know it.

The table follows the option parser of each release. Release numbers are tuples here, and a tuple of
two parts, such as (2, 4), stands for the first release of that series.
"""

Release = tuple[int, ...]

# The directives are grouped by the fewest and the most arguments that any release from 2.4 on
# accepts. OpenVPN 2.3 ignores extra arguments.
_BY_ARGUMENT_COUNT = {
    (0, 0): "allow-pull-fqdn allow-recursive-routing auth-nocache auth-user-pass-optional "
    "block-ipv6 block-outside-dns ccd-exclusive client client-cert-not-required "
    "client-to-client comp-noadapt dhcp-pre-release dhcp-release dhcp-renew disable "
    "disable-occ down-pre duplicate-cn errors-to-stderr fast-io float ifconfig-noexec "
    "ifconfig-nowarn ifconfig-pool-linear machine-readable-output "
    "management-client-auth management-client-pf management-forget-disconnect "
    "management-hold management-query-passwords management-query-proxy "
    "management-query-remote management-signal management-up-down mktun mlock mtu-test "
    "mute-replay-warnings ncp-disable no-iv no-name-remapping no-replay nobind "
    "opt-verify passtos pause-exit persist-key persist-local-ip persist-remote-ip "
    "persist-tun ping-timer-rem pkcs11-id-management pull push-peer-info push-reset "
    "rdns-internal register-dns remote-random remote-random-hostname rmtun route-noexec "
    "route-nopull show-adapters show-ciphers show-curves show-digests show-engines "
    "show-groups show-net show-net-up show-tls show-valid-subnets single-session "
    "suppress-timestamps tcp-nodelay test-crypto tls-client tls-exit tls-server "
    "tun-ipv6 up-delay up-restart use-prediction-resistance username-as-common-name "
    "version vlan-tagging",
    (0, 1): "allow-nonadmin askpass auth-user-pass bind comp-lzo compress daemon engine "
    "explicit-exit-notify ip-remote-hint management-client max-routes multihome "
    "preresolve show-gateway syslog verify-client-cert",
    (0, 2): "inetd mssfix replay-window route-delay show-pkcs11-ids",
    (0, 3): "genkey",
    (0, 4): "server-bridge",
    (0, 16): "allow-deprecated-insecure-static-crypto auth-gen-token compat-names disable-dco "
    "echo force-tls-key-material-export help http-proxy-retry http-proxy-timeout "
    "management-external-key mtu-dynamic parameter pkcs11-cert-private "
    "pkcs11-protected-authentication redirect-gateway redirect-private remote-cert-ku "
    "remote-ip-hint socket-flags socks-proxy-retry tls-remote",
    (1, 1): "allow-compression auth auth-gen-token-secret auth-retry auth-token auth-token-user "
    "bcast-buffers capath cd chroot cipher client-config-dir config connect-retry-max "
    "connect-timeout cryptoapicert data-ciphers data-ciphers-fallback dev dev-node "
    "dev-type dhcp-internal ecdh-curve gremlin group hand-window ifconfig-ipv6-pool "
    "iproute iroute-ipv6 key-direction key-method keysize link-mtu lladdr log "
    "log-append lport management-client-group management-client-user "
    "management-external-cert management-log-cache mark max-clients max-packet-size "
    "max-routes-per-client memstats mode mtu-disc mute ncp-ciphers nice ns-cert-type "
    "override-username peer-id ping ping-exit ping-restart pkcs11-id pkcs11-pin-cache "
    "port proto proto-force push push-continuation push-remove rcvbuf remap-usr1 "
    "remote-cert-eku remote-cert-tls reneg-bytes reneg-pkts replay-persist resolv-retry "
    "route-gateway route-ipv6-gateway route-method route-metric route-table rport "
    "script-security server-poll-timeout session-timeout setcon shaper sndbuf "
    "status-version tap-sleep tcp-queue-limit tls-cert-profile tls-cipher "
    "tls-ciphersuites tls-crypt-v2-verify tls-export-cert tls-groups tls-timeout "
    "tls-version-max tmp-dir topology tran-window tun-mtu-extra txqueuelen udp-mtu user "
    "verb vlan-accept vlan-pvid win-sys windows-driver writepid x509-track",
    (1, 2): "ca cert compat-mode connect-retry connection dh extra-certs fragment "
    "ifconfig-ipv6-push ifconfig-pool-persist inactive iroute key pkcs12 prng reneg-sec "
    "secret server-ipv6 service setenv-safe stale-routes-check status tls-auth "
    "tls-crypt tls-crypt-v2 tls-version-min tun-mtu tun-mtu-max verify-x509-name",
    (1, 3): "http-proxy-option ip-win32 local remote route-ipv6 socks-proxy",
    (1, 4): "http-proxy route",
    (1, 16): "auth-user-pass-verify bind-dev client-connect client-crresponse client-disconnect "
    "crl-verify dhcp-option dns dns-updown down foreign-option http-proxy-user-pass "
    "ignore-unknown-option ipchange key-derivation learn-address msg-channel "
    "peer-fingerprint pkcs11-private-mode pkcs11-providers plugin protocol-flags "
    "providers route-pre-down route-up setenv tls-crypt-v2-max-age tls-verify up "
    "verify-hash x509-username-field",
    (2, 2): "connect-freq connect-freq-initial hash-size ifconfig ifconfig-ipv6 "
    "ifconfig-push-constraint keepalive pull-filter",
    (2, 3): "http-proxy-override ifconfig-pool ifconfig-push management port-share server "
    "static-challenge",
    (2, 16): "keying-material-exporter",
    (4, 4): "client-nat",
}
ARGUMENT_COUNTS = {
    name: counts for counts, names in _BY_ARGUMENT_COUNT.items() for name in names.split()
}
# OpenVPN itself has no `scramble`, but many routers and providers build it with that patch.
ARGUMENT_COUNTS["scramble"] = (1, 2)


def by_name(table: dict[Release, str]) -> dict[str, Release]:
    """Inverts a table of space-separated names by release, so that each name has its release."""
    return {name: release for release, names in table.items() for name in names.split()}


ADDED = by_name(
    {
        (2, 3, 1): "no-name-remapping verify-x509-name",
        (2, 3, 3): "ignore-unknown-option tls-version-min",
        (2, 3, 6): "peer-id tls-version-max",
        (2, 3, 9): "block-outside-dns",
        (2, 3, 14): "allow-recursive-routing",
        (2, 4): "auth-gen-token compress ecdh-curve http-proxy-user-pass ip-remote-hint "
        "keying-material-exporter machine-readable-output management-external-cert msg-channel "
        "ncp-ciphers ncp-disable preresolve pull-filter push-remove show-curves tls-crypt "
        "verify-client-cert",
        (2, 4, 5): "tls-cert-profile",
        (2, 4, 7): "tls-ciphersuites",
        (2, 5): "allow-compression auth-gen-token-secret bind-dev block-ipv6 data-ciphers "
        "data-ciphers-fallback route-ipv6-gateway show-groups tls-crypt-v2 tls-crypt-v2-verify "
        "tls-groups vlan-accept vlan-pvid vlan-tagging windows-driver",
        (2, 5, 3): "auth-token-user",
        (2, 5, 7): "providers",
        (2, 6): "client-crresponse compat-mode connect-freq-initial disable-dco dns key-derivation "
        "max-packet-size peer-fingerprint protocol-flags session-timeout tun-mtu-max",
        (2, 6, 9): "force-tls-key-material-export",
        (2, 7): "allow-deprecated-insecure-static-crypto dns-updown override-username route-table "
        "tls-crypt-v2-max-age",
    }
)
# From these releases on, OpenVPN does not start with the directive.
REMOVED = by_name(
    {
        (2, 3): "mtu-dynamic",
        (2, 4): "remote-ip-hint tls-remote",
        (2, 5): "client-cert-not-required compat-names ifconfig-pool-linear key-method no-iv "
        "no-name-remapping",
        (2, 6): "foreign-option inetd keysize management-client-pf ncp-disable",
        (2, 7): "memstats no-replay",
    }
)
SECOND_ARGUMENT_ADDED = by_name(
    {(2, 5): "reneg-sec", (2, 6): "fragment mssfix tun-mtu", (2, 7): "local"}
)
