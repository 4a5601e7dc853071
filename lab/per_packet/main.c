/*
 * per-packet CIPHER DIGEST|none SECONDS BYTES...
 *
 * Makes the calls into libcrypto that OpenVPN makes for each packet (its crypto.c and
 * crypto_openssl.c), and prints lines of: encrypt|decrypt BYTES NANOSECONDS_PER_PACKET.
 * Every packet that it decrypts must authenticate, and come back as it was.
 */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "libcrypto.h"

#define MAX_BYTES 65536
#define HEADER_BYTES 8 /* the opcode, the peer's id and the packet's id */
#define TAG_BYTES 16
#define BATCH 32
#define MUST(call) ((call) ? (void)0 : errx(1, "failed: %s", #call))

/* Only time is measured, so the key is no secret. */
static uint8_t key[64], plain[MAX_BYTES], opened[MAX_BYTES + 64];
static void *sealer, *opener, *mac;
static int plain_bytes;

static struct {
	uint8_t header[HEADER_BYTES], tag[64], iv[16], body[MAX_BYTES + 64];
	int body_bytes;
} packet;

static bool is_aead(void *context)
{
	return crypto.flags(crypto.cipher_of(context)) & FLAG_AEAD;
}

static size_t authenticate(int iv_bytes, uint8_t *digest)
{
	size_t size;
	unsigned old_size;

	MUST(crypto.mac_init ? crypto.mac_init(mac, NULL, 0, NULL) :
			       crypto.hmac_init(mac, NULL, 0, NULL, NULL));
	MUST(crypto.mac_update(mac, packet.body - iv_bytes, iv_bytes + packet.body_bytes));
	if (!crypto.mac_init)
		return MUST(crypto.hmac_final(mac, digest, &old_size)), old_size;
	size = crypto.mac_size(mac);
	MUST(crypto.mac_final(mac, digest, &size, size));
	return size;
}

static void seal(void)
{
	bool aead = is_aead(sealer);
	int iv_bytes = crypto.iv_length(sealer), length, rest;
	uint8_t *iv = packet.body - iv_bytes;

	if (aead)
		iv[0]++;
	else
		MUST(crypto.random(iv, iv_bytes));
	MUST(crypto.init(sealer, NULL, NULL, NULL, iv, -1));
	crypto.block_size(sealer);
	if (aead)
		MUST(crypto.update(sealer, NULL, &length, packet.header, HEADER_BYTES));
	MUST(crypto.update(sealer, packet.body, &length, plain, plain_bytes));
	MUST(crypto.final(sealer, packet.body + length, &rest));
	packet.body_bytes = length + rest;
	if (aead)
		MUST(crypto.ctrl(sealer, CTRL_GET_TAG, TAG_BYTES, packet.tag));
	else if (mac)
		authenticate(iv_bytes, packet.tag);
}

static void unseal(void)
{
	bool aead = is_aead(opener);
	int iv_bytes = crypto.iv_length(opener), length, rest;
	uint8_t digest[64];

	if (!aead && mac)
		MUST(!crypto.compare(digest, packet.tag, authenticate(iv_bytes, digest)));
	MUST(crypto.init(opener, NULL, NULL, NULL, packet.body - iv_bytes, -1));
	crypto.block_size(opener);
	if (aead)
		MUST(crypto.update(opener, NULL, &length, packet.header, HEADER_BYTES));
	MUST(crypto.update(opener, opened, &length, packet.body, packet.body_bytes));
	if (aead)
		MUST(crypto.ctrl(opener, CTRL_SET_TAG, TAG_BYTES, packet.tag));
	MUST(crypto.final(opener, opened + length, &rest));
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void measure(const char *name, void (*one_packet)(void), double seconds)
{
	double start, taken, packets = 0;

	one_packet(); /* the first call seeds the random generator */
	start = now();
	do {
		for (int i = 0; i < BATCH; i++)
			one_packet();
		packets += BATCH;
	} while ((taken = now() - start) < seconds);
	printf("%s %d %.2f\n", name, plain_bytes, taken * 1e9 / packets);
}

static void set_up(const char *cipher_name, const char *digest)
{
	const void *cipher = crypto.cipher_fetch ? crypto.cipher_fetch(NULL, cipher_name, NULL) :
						   crypto.cipher_by_name(cipher_name);
	struct parameter choice[] = { { "digest", PARAMETER_TEXT, digest, strlen(digest), 0 }, {} };

	if (!cipher)
		errx(3, "this OpenSSL has no cipher %s", cipher_name);
	for (size_t i = 0; i < sizeof(plain); i++)
		key[i % sizeof(key)] = plain[i] = i * 7;
	MUST(crypto.init(sealer = crypto.cipher_new(), cipher, NULL, key, NULL, 1));
	MUST(crypto.init(opener = crypto.cipher_new(), cipher, NULL, key, NULL, 0));
	if (!strcmp(digest, "none"))
		return;
	if (crypto.mac_init) {
		MUST(mac = crypto.mac_new(crypto.mac_fetch(NULL, "HMAC", NULL)));
		MUST(crypto.mac_init(mac, key, 32, choice));
	} else {
		MUST(mac = crypto.hmac_new());
		MUST(crypto.hmac_init(mac, key, 32, crypto.digest_by_name(digest), NULL));
	}
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(2, "usage: per-packet CIPHER DIGEST|none SECONDS BYTES...");
	libcrypto_load();
	set_up(argv[1], argv[2]);
	for (int i = 4; i < argc; i++) {
		/* Unlike atoi(), this needs no newer C library than a board may have. */
		plain_bytes = strtod(argv[i], NULL);
		MUST(plain_bytes > 0 && plain_bytes <= MAX_BYTES);
		measure("encrypt", seal, strtod(argv[3], NULL));
		measure("decrypt", unseal, strtod(argv[3], NULL));
		MUST(!memcmp(opened, plain, plain_bytes));
	}
	return 0;
}
