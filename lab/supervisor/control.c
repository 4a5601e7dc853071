/*
 * supervisor control NANOSECONDS
 *
 * Passes a packet to itself over the loopback for so long, and prints what one took. The work
 * is like a tunnel's, and no upgrade of OpenVPN or OpenSSL changes it, so it shows how fast
 * the machine itself is at the moment.
 */
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "supervisor.h"

int control_main(int argc, char **argv)
{
	struct sockaddr_in self = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct pollfd wait = { socket(AF_INET, SOCK_DGRAM, 0), POLLIN, 0 };
	uint64_t start = monotonic_ns(), length, taken, packets = 0;
	static char packet[1400];

	if (argc != 1)
		errx(2, "usage: control NANOSECONDS");
	if (bind(wait.fd, (struct sockaddr *)&self, sizeof(self)) ||
	    getsockname(wait.fd, (struct sockaddr *)&self, &(socklen_t){ sizeof(self) }))
		err(1, "cannot open a socket on the loopback");
	length = strtoull(argv[0], NULL, 10);
	do {
		if (sendto(wait.fd, packet, sizeof(packet), 0, (struct sockaddr *)&self,
			   sizeof(self)) < 0 ||
		    poll(&wait, 1, 1000) != 1 || recv(wait.fd, packet, sizeof(packet), 0) < 0)
			err(1, "the loopback lost a packet");
		packets++;
	} while ((taken = monotonic_ns() - start) < length);
	printf("%.1f\n", (double)taken / packets);
	return 0;
}
