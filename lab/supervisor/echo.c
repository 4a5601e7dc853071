/*
 * supervisor echo ADDRESS START_NS END_NS STEP_NS REPLIES
 *
 * Sends an ICMP echo request every step, until it has REPLIES answers or
 * END_NS has come, then prints when each answered one left and came back. It
 * saves a measured machine from needing ping.
 */
#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "supervisor.h"

/* ICMPv6's echo has the same layout, and other numbers for its types. */
struct echo {
	struct icmphdr header;
	uint64_t sent_ns;
};

static void send_request(int fd, const struct addrinfo *peer, uint16_t sequence)
{
	uint8_t type = peer->ai_family == AF_INET ? ICMP_ECHO : ICMP6_ECHO_REQUEST;
	struct echo echo = { { .type = type, .un.echo = { getpid(), htons(sequence) } },
			     monotonic_ns() };
	uint16_t halves[sizeof(echo) / 2];
	uint32_t sum = 0;

	memcpy(halves, &echo, sizeof(echo));
	for (size_t i = 0; i < sizeof(echo) / 2; i++)
		sum += halves[i];
	sum = (sum & 0xffff) + (sum >> 16);
	echo.header.checksum = ~(sum + (sum >> 16));
	/* This fails until the tunnel has a route, which is what a caller waits for. */
	sendto(fd, &echo, sizeof(echo), 0, peer->ai_addr, peer->ai_addrlen);
}

static int receive_reply(int fd, int family)
{
	uint8_t packet[128] = {};
	ssize_t length = recv(fd, packet, sizeof(packet), MSG_DONTWAIT);
	size_t start = family == AF_INET ? (packet[0] & 0xf) * 4 : 0; /* IPv4's header comes too */
	uint8_t type = family == AF_INET ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY;
	struct echo echo;

	if (length != (ssize_t)(start + sizeof(echo)))
		return 0;
	memcpy(&echo, packet + start, sizeof(echo));
	if (echo.header.type != type || echo.header.un.echo.id != (uint16_t)getpid())
		return 0;
	printf("%" PRIu64 " %" PRIu64 "\n", echo.sent_ns, monotonic_ns());
	return 1;
}

int echo_main(int argc, char **argv)
{
	struct sockaddr_in four = { .sin_family = AF_INET };
	struct sockaddr_in6 six = { .sin6_family = AF_INET6 };
	struct addrinfo peer = { .ai_family = AF_INET, .ai_protocol = IPPROTO_ICMP,
				 .ai_addr = (struct sockaddr *)&four, .ai_addrlen = sizeof(four) };
	struct pollfd wait = { -1, POLLIN, 0 };
	uint64_t next_ns, end_ns, now;
	uint16_t sequence = 0;
	int wanted;

	if (argc == 5 && inet_pton(AF_INET6, argv[0], &six.sin6_addr))
		peer = (struct addrinfo){ .ai_family = AF_INET6, .ai_protocol = IPPROTO_ICMPV6,
					  .ai_addr = (struct sockaddr *)&six, .ai_addrlen = sizeof(six) };
	else if (argc != 5 || !inet_pton(AF_INET, argv[0], &four.sin_addr))
		errx(2, "usage: echo ADDRESS START_NS END_NS STEP_NS REPLIES");
	if ((wait.fd = socket(peer.ai_family, SOCK_RAW, peer.ai_protocol)) < 0)
		err(1, "cannot open an ICMP socket");
	next_ns = strtoull(argv[1], NULL, 10);
	end_ns = strtoull(argv[2], NULL, 10);
	wanted = atoi(argv[4]);
	while (wanted > 0 && (now = monotonic_ns()) < end_ns) {
		uint64_t left;

		if (now >= next_ns) {
			send_request(wait.fd, &peer, sequence++);
			next_ns = now + strtoull(argv[3], NULL, 10);
		}
		left = (next_ns < end_ns ? next_ns : end_ns) - now;
		if (ppoll(&wait, 1, &(struct timespec){ left / NS_PER_SECOND, left % NS_PER_SECOND },
			  NULL) > 0)
			wanted -= receive_reply(wait.fd, peer.ai_family);
	}
	return 0;
}
