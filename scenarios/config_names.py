"""The directives that a config may hold and the lab does not reproduce.

Only these names are ever repeated to the user. Any other first word could be a stray password.
"""

SIGNS_OF_A_CONFIG = {"client", "server", "server-bridge", "remote", "secret", "dev", "ifconfig"}

_GROUPS = {
    "never opened": "askpass auth-gen-token-secret auth-token auth-user-pass ca capath cert config "
    "client-config-dir crl-verify dh extra-certs http-proxy-user-pass key pkcs12 peer-fingerprint "
    "secret static-key ta tls-auth tls-crypt tls-crypt-v2",
    "never run": "auth-user-pass-verify client-connect client-disconnect client-crresponse down "
    "ipchange iproute learn-address plugin route-pre-down route-up script-security tls-verify up",
    "never contacted": "remote local management",
    "not reproduced, though they affect speed": "http-proxy socks-proxy link-mtu engine "
    "max-packet-size mtu-test no-replay keysize scramble",
    "no bearing on throughput": "allow-pull-fqdn auth-gen-token auth-nocache auth-retry bind "
    "block-ipv6 block-outside-dns cd chroot client-cert-not-required client-to-client "
    "connect-retry connect-retry-max connect-timeout daemon dev-node dhcp-option dns duplicate-cn "
    "ecdh-curve explicit-exit-notify float group hand-window ifconfig ifconfig-ipv6 ifconfig-pool "
    "ifconfig-pool-persist ignore-unknown-option inactive iroute keepalive key-direction log "
    "log-append lport max-clients multihome mute mute-replay-warnings nobind ns-cert-type "
    "passwd persist-key persist-local-ip persist-remote-ip persist-tun ping ping-exit ping-restart "
    "ping-timer-rem port providers pull-filter push-peer-info redirect-gateway redirect-private "
    "register-dns remote-cert-eku remote-cert-ku remote-cert-tls remote-random resolv-retry route "
    "route-delay route-gateway route-ipv6 route-method route-metric route-nopull rport "
    "server-ipv6 server-poll-timeout setenv setenv-safe status status-version syslog "
    "tls-cert-profile tls-cipher tls-ciphersuites tls-groups tls-timeout tls-version-max "
    "tls-version-min topology tun-ipv6 user username username-as-common-name verb "
    "verify-client-cert verify-x509-name windows-driver writepid "
    "allow-deprecated-insecure-static-crypto",
}

LEFT_OUT = {name: why for why, names in _GROUPS.items() for name in names.split()}
