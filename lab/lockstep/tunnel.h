/* Sends bursts of datagrams through one tunnel, and reads the CPU time of its two ends. */
#ifndef TUNNEL_H
#define TUNNEL_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

#define MAX_BURST 64

enum role { CLIENT, SERVER };

struct tunnel {
	int packet_bytes;
	bool sends[2]; /* by role, as are the other pairs */
	pid_t pid[2];
	clockid_t cpu_clock[2];
	int socket[2];
	uint64_t packets; /* all that have arrived */
};

/* `words` are BYTES up|down|both, then NETNS ADDRESS PID for the client and for the server. */
#define TUNNEL_WORDS 8
void tunnel_open(struct tunnel *tunnel, char **words);

/*
 * Sends `count` datagrams in each of the tunnel's directions, and waits up to
 * `wait_ms` for each. Returns how many of a direction are missing.
 */
int tunnel_burst(struct tunnel *tunnel, int count, int wait_ms);

uint64_t clock_ns(clockid_t clock);

#endif
