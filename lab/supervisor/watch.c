/*
 * supervisor watch START_NS STEP_NS STEPS COUNTER...
 *
 * A counter is sockets:PID, time:PID, device:PID:NAME, cores:,N,N, number:FILE or /FILE.
 * A further kind, state:PID, is read several times within each step.
 *
 * Reads counters on the machine's own clock, so that the delay of the control
 * connection is in no figure. It reads each of them at START_NS and after each
 * step. It reads those that follow "--", and each socket's own bytes, only the
 * first and the last time. It prints only at the end, which keeps the measured
 * link quiet. SIGINT makes it take a last reading at once.
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "counters.h"
#include "supervisor.h"

#define STATE_PERIOD_NS 10000000
#define MOST_STATES_PER_STEP 16

static volatile sig_atomic_t interrupted;

static void note_interrupt(int number)
{
	(void)number;
	interrupted = true;
}

static void sleep_unless_interrupted(uint64_t ns)
{
	struct timespec until = { ns / NS_PER_SECOND, ns % NS_PER_SECOND };

	while (!interrupted && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
		;
}

static void print_snapshot(FILE *out, char **words, bool edge)
{
	fprintf(out, "at %" PRIu64 "\n", monotonic_ns());
	for (char **word = words; *word; word++) {
		if (**word == '/')
			print_file(out, *word);
		else if (!strncmp(*word, "sockets:", 8))
			print_sockets(out, atoi(*word + 8), edge);
		else if (!strncmp(*word, "time:", 5))
			print_cpu_time(out, atoi(*word + 5));
		else if (!strncmp(*word, "device:", 7) && strchr(*word + 7, ':'))
			print_device(out, atoi(*word + 7), strchr(*word + 7, ':') + 1);
		else if (!strncmp(*word, "number:", 7))
			print_number(out, *word + 7);
		else if (!strncmp(*word, "cores:", 6))
			print_cores(out, *word + 6);
		else if (!edge && !strcmp(*word, "--"))
			return;
	}
}

/* Each reading is at a random time in its part of the step, so that no timer is in step with it. */
static void print_states(FILE *out, char **words, uint64_t start_ns, uint64_t step_ns)
{
	uint64_t parts = MIN(step_ns / STATE_PERIOD_NS + 1, MOST_STATES_PER_STEP);
	uint64_t part_ns = step_ns / parts;

	for (uint64_t part = 0; part < parts && !interrupted; part++) {
		uint64_t at_ns = start_ns + part * part_ns + drand48() * part_ns;

		for (char **word = words; *word; word++) {
			if (strncmp(*word, "state:", 6))
				continue;
			sleep_unless_interrupted(at_ns);
			print_state(out, atoi(*word + 6));
		}
	}
}

int watch_main(int argc, char **argv)
{
	uint64_t start_ns, step_ns;
	size_t length;
	char *text;
	FILE *out = open_memstream(&text, &length);
	bool last = false;
	int steps;

	if (argc < 4 || !out)
		errx(2, "usage: watch START_NS STEP_NS STEPS COUNTER...");
	start_ns = strtoull(argv[0], NULL, 10);
	step_ns = strtoull(argv[1], NULL, 10);
	steps = atoi(argv[2]);
	if (start_ns < monotonic_ns())
		start_ns = monotonic_ns();
	signal(SIGINT, note_interrupt);
	for (int step = 0; !last; step++) {
		sleep_unless_interrupted(start_ns + step * step_ns);
		last = interrupted || step >= steps;
		print_snapshot(out, argv + 3, step == 0 || last);
		if (!last)
			print_states(out, argv + 3, start_ns + step * step_ns, step_ns);
	}
	fclose(out);
	return fwrite(text, 1, length, stdout) != length;
}
