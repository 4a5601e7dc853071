#include <err.h>
#include <errno.h>
#include <string.h>
#include <time.h>

#include "supervisor.h"

uint64_t monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

void sleep_until(uint64_t ns)
{
	struct timespec until = { ns / NS_PER_SECOND, ns % NS_PER_SECOND };

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
		;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*main)(int, char **);
	} jobs[] = { { "serve", serve_main },   { "watch", watch_main }, { "echo", echo_main },
		     { "logins", logins_main }, { "hook", hook_main },   { "steer", steer_main },
		     { "control", control_main }, { "strays", strays_main },
		     { "congestion", congestion_main }, { "trickle", trickle_main } };

	for (size_t i = 0; argc > 1 && i < sizeof(jobs) / sizeof(*jobs); i++)
		if (!strcmp(argv[1], jobs[i].name))
			return jobs[i].main(argc - 2, argv + 2);
	errx(2, "ovpnlab starts this program; its source says how");
}
