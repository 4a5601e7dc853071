#include "libcrypto.h"

#include <dlfcn.h>
#include <err.h>

struct libcrypto crypto;

static void *library;

static void *find(const char *name, const char *older_name)
{
	void *symbol = dlsym(library, name);

	if (!symbol && !(symbol = dlsym(library, older_name ?: name)))
		errx(3, "libcrypto has no %s", name);
	return symbol;
}

void libcrypto_load(void)
{
	library = dlopen("libcrypto.so.3", RTLD_NOW) ?: dlopen("libcrypto.so.1.1", RTLD_NOW);
	if (!library)
		errx(3, "found neither OpenSSL 3 nor 1.1");
	crypto = (struct libcrypto){
		.cipher_by_name = find("EVP_get_cipherbyname", NULL),
		.digest_by_name = find("EVP_get_digestbyname", NULL),
		.cipher_new = find("EVP_CIPHER_CTX_new", NULL),
		.cipher_of = find("EVP_CIPHER_CTX_get0_cipher", "EVP_CIPHER_CTX_cipher"),
		.flags = find("EVP_CIPHER_get_flags", "EVP_CIPHER_flags"),
		.iv_length = find("EVP_CIPHER_CTX_get_iv_length", "EVP_CIPHER_CTX_iv_length"),
		.block_size = find("EVP_CIPHER_CTX_get_block_size", "EVP_CIPHER_CTX_block_size"),
		.init = find("EVP_CipherInit_ex", NULL),
		.update = find("EVP_CipherUpdate", NULL),
		.final = find("EVP_CipherFinal", NULL),
		.ctrl = find("EVP_CIPHER_CTX_ctrl", NULL),
		.random = find("RAND_bytes", NULL),
		.compare = find("CRYPTO_memcmp", NULL),
		.mac_update = find("EVP_MAC_update", "HMAC_Update"),
		.provider_load = dlsym(library, "OSSL_PROVIDER_load"),
		.cipher_fetch = dlsym(library, "EVP_CIPHER_fetch"),
		.mac_fetch = dlsym(library, "EVP_MAC_fetch"),
		.mac_new = dlsym(library, "EVP_MAC_CTX_new"),
		.mac_init = dlsym(library, "EVP_MAC_init"),
		.mac_size = dlsym(library, "EVP_MAC_CTX_get_mac_size"),
		.mac_final = dlsym(library, "EVP_MAC_final"),
		.hmac_new = dlsym(library, "HMAC_CTX_new"),
		.hmac_init = dlsym(library, "HMAC_Init_ex"),
		.hmac_final = dlsym(library, "HMAC_Final"),
	};
	if (crypto.provider_load) {
		crypto.provider_load(NULL, "legacy");
		crypto.provider_load(NULL, "default");
	}
}
