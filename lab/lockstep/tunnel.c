#include "tunnel.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_PACKET_BYTES 65535

static unsigned char payload[MAX_PACKET_BYTES], received[MAX_PACKET_BYTES];

/* Returns 0 for the CPU clock of a process that has ended. */
uint64_t clock_ns(clockid_t clock)
{
	struct timespec now = {};

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static int socket_in(const char *netns, const char *address, struct sockaddr_in *own)
{
	int space = open(netns, O_RDONLY), fd;

	if (space < 0 || setns(space, CLONE_NEWNET))
		err(1, "cannot enter the network namespace");
	close(space);
	*own = (struct sockaddr_in){ .sin_family = AF_INET };
	if (!inet_pton(AF_INET, address, &own->sin_addr))
		errx(2, "%s is no IPv4 address", address);
	if ((fd = socket(AF_INET, SOCK_DGRAM, 0)) < 0 ||
	    bind(fd, (struct sockaddr *)own, sizeof(*own)) ||
	    getsockname(fd, (struct sockaddr *)own, &(socklen_t){ sizeof(*own) }))
		err(1, "cannot open a socket at %s", address);
	return fd;
}

void tunnel_open(struct tunnel *tunnel, char **words)
{
	struct sockaddr_in address[2];

	tunnel->packet_bytes = atoi(words[0]);
	if (tunnel->packet_bytes < 1 || tunnel->packet_bytes > MAX_PACKET_BYTES)
		errx(2, "%s is no size for a datagram", words[0]);
	/* Random bytes, so that compression gains as little as it does on real traffic. */
	for (int i = 0; i < tunnel->packet_bytes; i++)
		payload[i] = random();
	tunnel->sends[CLIENT] = strcmp(words[1], "down");
	tunnel->sends[SERVER] = strcmp(words[1], "up");
	for (int role = CLIENT; role <= SERVER; role++) {
		char **own = words + 2 + 3 * role;

		tunnel->socket[role] = socket_in(own[0], own[1], &address[role]);
		tunnel->pid[role] = atoi(own[2]);
		if (clock_getcpuclockid(tunnel->pid[role], &tunnel->cpu_clock[role]))
			errx(1, "process %s has ended", own[2]);
	}
	for (int role = CLIENT; role <= SERVER; role++)
		if (connect(tunnel->socket[role], (struct sockaddr *)&address[!role], sizeof(*address)))
			err(1, "the tunnel has no route");
}

/* A datagram counts only if it arrives unchanged. */
static int receive(const struct tunnel *tunnel, int fd, int count, int wait_ms)
{
	while (count && poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, wait_ms) == 1) {
		ssize_t got;

		while (count && (got = recv(fd, received, sizeof(received), MSG_DONTWAIT)) >= 0) {
			if (got != tunnel->packet_bytes || memcmp(received, payload, got))
				return count;
			count--;
		}
	}
	return count;
}

int tunnel_burst(struct tunnel *tunnel, int count, int wait_ms)
{
	struct iovec data = { payload, tunnel->packet_bytes };
	struct mmsghdr messages[MAX_BURST];

	for (int i = 0; i < count; i++)
		messages[i] = (struct mmsghdr){ .msg_hdr = { .msg_iov = &data, .msg_iovlen = 1 } };
	for (int role = CLIENT; role <= SERVER; role++) {
		int missing;

		if (!tunnel->sends[role])
			continue;
		sendmmsg(tunnel->socket[role], messages, count, MSG_DONTWAIT);
		if ((missing = receive(tunnel, tunnel->socket[!role], count, wait_ms)))
			return missing;
		tunnel->packets += count;
	}
	return 0;
}
