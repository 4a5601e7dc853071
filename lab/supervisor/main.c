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
	if (argc > 1 && !strcmp(argv[1], "serve"))
		return serve_main(argc - 2, argv + 2);
	if (argc > 1 && !strcmp(argv[1], "watch"))
		return watch_main(argc - 2, argv + 2);
	if (argc > 1 && !strcmp(argv[1], "echo"))
		return echo_main(argc - 2, argv + 2);
	if (argc > 1 && !strcmp(argv[1], "control"))
		return control_main(argc - 2, argv + 2);
	errx(2, "ovpnlab starts this program; it has serve, watch, echo and control");
}
