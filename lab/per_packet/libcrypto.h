/*
 * The part of libcrypto that OpenVPN's data path uses. It is found at run time, so that one
 * build measures each machine's own library, 1.1 or 3, without its headers.
 */
#ifndef LIBCRYPTO_H
#define LIBCRYPTO_H

#include <stddef.h>
#include <stdint.h>

#define CTRL_GET_TAG 0x10
#define CTRL_SET_TAG 0x11
#define FLAG_AEAD 0x200000

/* An OSSL_PARAM that ends its list, or names a digest. */
struct parameter {
	const char *key;
	unsigned type;
	const void *data;
	size_t size, returned;
};
#define PARAMETER_TEXT 4

extern struct libcrypto {
	const void *(*cipher_by_name)(const char *), *(*digest_by_name)(const char *);
	void *(*cipher_new)(void);
	const void *(*cipher_of)(const void *);
	unsigned long (*flags)(const void *);
	int (*iv_length)(const void *), (*block_size)(const void *);
	int (*init)(void *, const void *, void *, const uint8_t *, const uint8_t *, int);
	int (*update)(void *, uint8_t *, int *, const uint8_t *, int);
	int (*final)(void *, uint8_t *, int *);
	int (*ctrl)(void *, int, int, void *);
	int (*random)(uint8_t *, int);
	int (*compare)(const void *, const void *, size_t);
	int (*mac_update)(void *, const uint8_t *, size_t);

	/* OpenSSL 3; NULL before it. */
	void *(*provider_load)(void *, const char *);
	void *(*cipher_fetch)(void *, const char *, const char *);
	void *(*mac_fetch)(void *, const char *, const char *), *(*mac_new)(void *);
	int (*mac_init)(void *, const uint8_t *, size_t, const struct parameter *);
	size_t (*mac_size)(void *);
	int (*mac_final)(void *, uint8_t *, size_t *, size_t);

	/* OpenSSL 1.1 */
	void *(*hmac_new)(void);
	int (*hmac_init)(void *, const void *, int, const void *, void *);
	int (*hmac_final)(void *, uint8_t *, unsigned *);
} crypto;

void libcrypto_load(void);

#endif
