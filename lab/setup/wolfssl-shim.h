/*
 * OpenVPN 2.6 calls two parts of OpenSSL's API that wolfSSL lacks. The lab
 * includes this header before each file. Neither part handles a data packet.
 */

/* wolfSSL has this function under OpenSSL's older name. */
#define SSL_get_peer_tmp_key SSL_get_server_tmp_key

/*
 * With these, the PRF of TLS 1.0 fails, as it does in OpenVPN 2.7 with wolfSSL.
 * The data keys then come from TLS itself, which needs 2.6 or later at both ends.
 */
#define EVP_PKEY_TLS1_PRF 0
#define EVP_PKEY_CTX_set_tls1_prf_md(context, digest) 0
#define EVP_PKEY_CTX_set1_tls1_prf_secret(context, secret, length) 0
#define EVP_PKEY_CTX_add1_tls1_prf_seed(context, seed, length) 0
