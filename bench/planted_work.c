/*
 * Preloaded into OpenVPN, it does some further work at every EVERY-th packet
 * of SMALLEST_BYTES or more that is encrypted or decrypted. WORK is a C statement, such as steps(100).
 */
#include <dlfcn.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Each step waits for the one before it, so the time is in proportion to their number. */
static inline void steps(int count)
{
	static uint64_t state;
	uint64_t value = state;

	for (int i = 0; i < count; i++) {
		value = value * 6364136223846793005ull + 1;
		__asm__ volatile("" : "+r"(value));
	}
	state = value;
}

static inline void spin(int64_t ns)
{
	struct timespec start, now;

	clock_gettime(CLOCK_MONOTONIC, &start);
	do
		clock_gettime(CLOCK_MONOTONIC, &now);
	while ((now.tv_sec - start.tv_sec) * 1000000000ll + now.tv_nsec - start.tv_nsec < ns);
}

__attribute__((noinline)) static void planted_work(void)
{
	WORK;
	__asm__ volatile(""); /* so that this function keeps its frame */
}

int EVP_CipherUpdate(void *context, unsigned char *out, int *out_bytes, const unsigned char *in,
		     int in_bytes)
{
	static int (*real_update)(void *, unsigned char *, int *, const unsigned char *, int);
	static unsigned packets;

	if (!real_update)
		real_update = dlsym(RTLD_NEXT, "EVP_CipherUpdate");
	if (out && in_bytes >= SMALLEST_BYTES && ++packets % EVERY == 0)
		planted_work();
	return real_update(context, out, out_bytes, in, in_bytes);
}
