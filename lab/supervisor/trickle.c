/*
 * supervisor trickle STEP_NS request|reply DEVICE ADDRESS...
 *
 * Sends each IPv4 address one small packet in every step, and reports each pause
 * in the sending that may have held a whole second of the calendar. A line of
 * the report has the calendar's second in which the pause began, and that in
 * which it was seen. The time before the first packet is a pause from second 0.
 *
 * A packet counts as sent once the tun device DEVICE has handed it to its
 * reader. If DEVICE is "-", it counts once the kernel has taken it. The packets
 * are ICMP echo requests, or echo replies, which nobody answers.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/ip_icmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "supervisor.h"

/* Returns 0 while the device is not there. */
static unsigned long long packets_read_from(const char *device)
{
	FILE *listing = fopen("/proc/net/dev", "r");
	unsigned long long packets = 0, count;
	char line[512], name[32];

	if (!listing)
		err(1, "/proc/net/dev");
	while (fgets(line, sizeof(line), listing))
		if (sscanf(line, " %31[^:]:%*s%*s%*s%*s%*s%*s%*s%*s%*s%llu", name, &count) == 2 &&
		    !strcmp(name, device))
			packets = count;
	fclose(listing);
	return packets;
}

/* Takes one step over all of them, so that no queue gets a burst. Returns how many went out. */
static int send_to_each(int fd, uint8_t type, int count, char **addresses, uint64_t step_ns)
{
	struct icmphdr echo = { .type = type, .checksum = htons(~(type << 8)) };
	uint64_t began_ns = monotonic_ns();
	int sent = 0;

	for (int i = 0; i < count; i++) {
		struct sockaddr_in peer = { .sin_family = AF_INET };

		if (!inet_pton(AF_INET, addresses[i], &peer.sin_addr))
			errx(2, "%s is no IPv4 address", addresses[i]);
		/* This fails until the tunnel has a route. */
		sent += sendto(fd, &echo, sizeof(echo), MSG_DONTWAIT, (struct sockaddr *)&peer,
			       sizeof(peer)) > 0;
		sleep_until(began_ns + step_ns * (i + 1) / count);
	}
	return sent;
}

int trickle_main(int argc, char **argv)
{
	long long last_sent = 0, told = 0; /* seconds; the first is the earliest that it can be */
	unsigned long long packets = 0;
	uint8_t type;
	int fd;

	if (argc < 4)
		errx(2, "usage: trickle STEP_NS request|reply DEVICE ADDRESS...");
	type = strcmp(argv[1], "request") ? ICMP_ECHOREPLY : ICMP_ECHO;
	if ((fd = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP)) < 0)
		err(1, "cannot open an ICMP socket");
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 0 }, sizeof(int)); /* nothing is read */
	for (;;) {
		unsigned long long before = packets;
		long long began = time(NULL), now;

		packets += send_to_each(fd, type, argc - 3, argv + 3, strtoull(argv[0], NULL, 10));
		if (strcmp(argv[2], "-"))
			packets = packets_read_from(argv[2]);
		if ((now = time(NULL)) - last_sent >= 2 && now != told) {
			printf("%lld %lld\n", last_sent, told = now);
			fflush(stdout);
		}
		if (packets > before)
			last_sent = began;
	}
}
