/*
 * lockstep RUN_NS FEWEST_ROUNDS BURST PATIENCE_NS TUNNEL...
 *
 * Sends datagrams through several tunnels in turns, and reads what each turn
 * costs their ends. Start it on one core. tunnel.h has the words of a TUNNEL.
 *
 * In a round, every tunnel gets one turn, in a random order. A turn is a burst
 * that warms the caches and is not timed, and then a few timed ones. A burst
 * is sent only when the one before it has arrived. The rounds go on for RUN_NS.
 * PATIENCE_NS is how long an end may run without blocking, and half of how long
 * a datagram may take.
 *
 * It prints only at the end:
 *
 *   policy fifo|batch
 *   turn TUNNEL AT_NS PACKETS WALL_NS CLIENT_NS SERVER_NS    for each turn's timed bursts
 *   total TUNNEL PACKETS CLIENT_NS SERVER_NS                 with the untimed ones
 *   lost TUNNEL MISSING                                      instead, and it exits 1
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "priority.h"
#include "tunnel.h"

#define MAX_TUNNELS 64
/* The number of timed bursts varies, so that a periodic cost cannot hide in the untimed ones. */
#define FEWEST_TIMED_BURSTS 2
#define MOST_TIMED_BURSTS 4
/* Other tasks get a tenth of the core. So they live, and Linux never throttles the turns. */
#define WORK_BETWEEN_RESTS_NS 18000000
#define WORK_PER_REST 9

static struct tunnel tunnels[MAX_TUNNELS];
static int tunnel_count, burst, wait_ms;

static void send_bursts(int index, int count)
{
	for (int i = 0; i < count; i++) {
		int missing = tunnel_burst(&tunnels[index], burst, wait_ms);

		if (missing) {
			printf("lost %d %d\n", index, missing);
			exit(1);
		}
	}
}

static uint64_t cpu_ns(int index, enum role role)
{
	return clock_ns(tunnels[index].cpu_clock[role]);
}

static void take_turn(FILE *out, int index, int timed_bursts)
{
	uint64_t packets, client_ns, server_ns, began_ns, wall_ns;

	send_bursts(index, 1);
	packets = tunnels[index].packets;
	client_ns = cpu_ns(index, CLIENT), server_ns = cpu_ns(index, SERVER);
	began_ns = clock_ns(CLOCK_MONOTONIC);
	send_bursts(index, timed_bursts);
	wall_ns = clock_ns(CLOCK_MONOTONIC) - began_ns;
	fprintf(out, "turn %d %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", index,
		began_ns, tunnels[index].packets - packets, wall_ns,
		cpu_ns(index, CLIENT) - client_ns, cpu_ns(index, SERVER) - server_ns);
}

static void rest_if_due(void)
{
	static uint64_t rested_at_ns;
	uint64_t now_ns = clock_ns(CLOCK_MONOTONIC), rest_ns = (now_ns - rested_at_ns) / WORK_PER_REST;

	if (now_ns - rested_at_ns < WORK_BETWEEN_RESTS_NS)
		return;
	if (rested_at_ns)
		nanosleep(&(struct timespec){ rest_ns / 1000000000, rest_ns % 1000000000 }, NULL);
	rested_at_ns = clock_ns(CLOCK_MONOTONIC);
}

static void run_round(FILE *out)
{
	int timed_bursts = FEWEST_TIMED_BURSTS + random() % (MOST_TIMED_BURSTS - FEWEST_TIMED_BURSTS + 1);
	int order[MAX_TUNNELS] = {};

	for (int i = 0; i < tunnel_count; i++) { /* Fisher and Yates' shuffle */
		int place = random() % (i + 1);

		order[i] = order[place];
		order[place] = i;
	}
	for (int i = 0; i < tunnel_count; i++) {
		rest_if_due();
		take_turn(out, order[i], timed_bursts);
	}
}

int main(int argc, char **argv)
{
	static pid_t pids[2 * MAX_TUNNELS];
	uint64_t run_ns, patience_ns, end_ns, first_ns[2 * MAX_TUNNELS];
	size_t length;
	char *text;
	FILE *out = open_memstream(&text, &length);

	tunnel_count = (argc - 5) / TUNNEL_WORDS;
	if (!out || tunnel_count < 1 || tunnel_count > MAX_TUNNELS || (argc - 5) % TUNNEL_WORDS ||
	    (burst = atoi(argv[3])) < 1 || burst > MAX_BURST)
		errx(2, "usage: lockstep RUN_NS FEWEST_ROUNDS BURST PATIENCE_NS TUNNEL...");
	run_ns = strtoull(argv[1], NULL, 10), patience_ns = strtoull(argv[4], NULL, 10);
	wait_ms = 2 * patience_ns / 1000000;
	srandom(clock_ns(CLOCK_REALTIME));
	for (int i = 0; i < tunnel_count; i++)
		tunnel_open(&tunnels[i], argv + 5 + i * TUNNEL_WORDS);
	for (int i = 0; i < 2 * tunnel_count; i++)
		pids[i] = tunnels[i / 2].pid[i % 2], first_ns[i] = cpu_ns(i / 2, i % 2);

	printf("policy %s\n",
	       priority_raise(pids, 2 * tunnel_count, patience_ns, run_ns + patience_ns) ? "fifo" : "batch");
	end_ns = clock_ns(CLOCK_MONOTONIC) + run_ns;
	for (int round = 0; round < atoi(argv[2]) || clock_ns(CLOCK_MONOTONIC) < end_ns; round++)
		run_round(out);
	priority_restore();

	for (int i = 0; i < tunnel_count; i++)
		fprintf(out, "total %d %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", i, tunnels[i].packets,
			cpu_ns(i, CLIENT) - first_ns[2 * i], cpu_ns(i, SERVER) - first_ns[2 * i + 1]);
	fclose(out);
	return fwrite(text, 1, length, stdout) != length;
}
