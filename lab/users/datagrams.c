/*
 * Sends datagrams at a steady rate, and times how long those of the other side took.
 *
 * The times in them are by the host's clock. On another machine the client learns the difference
 * from its quickest greeting, and takes that to have needed as long there as back.
 */
#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "users.h"

#define GREETINGS 5
#define GREETING_MS 500
#define MOST_AT_ONCE 32
/* A sender that is further behind than this skips what it missed, and so sends fewer. */
#define MOST_LATE_NS (NS_PER_SECOND / 10)

struct header {
	int64_t sent_at;
	uint32_t window;
	uint32_t greeting; /* its number; 0 in a datagram with payload */
};

static int fd;
static int64_t clock_ahead, due;
static struct sockaddr_storage peer;

static void send_to_peer(const void *data, size_t length)
{
	sendto(fd, data, length, MSG_DONTWAIT, (struct sockaddr *)&peer, sizeof(peer));
}

static void greet(void)
{
	int64_t quickest = NEVER;

	for (uint32_t number = 1, answered = 0; answered < GREETINGS; number++) {
		struct header header = { .greeting = number };
		int64_t began = now_ns(), took;

		send_to_peer(&header, sizeof(header));
		header.greeting = 0;
		while (header.greeting != number &&
		       poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, GREETING_MS * (number - answered)) > 0)
			recv(fd, &header, sizeof(header), MSG_DONTWAIT);
		if (header.greeting != number)
			continue;
		if (plan.same_clock)
			return;
		answered++;
		if ((took = now_ns() - began) < quickest) {
			quickest = took;
			clock_ahead = header.sent_at - began - took / 2;
		}
	}
}

int datagrams_open(void)
{
	if ((fd = socket(plan.address.ss_family, SOCK_DGRAM, 0)) < 0)
		err(1, "socket");
	/* What the generator is too slow to read must not look like the tunnel's loss. */
	setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ 1 << 20 }, sizeof(int));
	if (plan.is_host) {
		if (bind(fd, (struct sockaddr *)&plan.address, sizeof(plan.address)))
			err(1, "bind");
	} else {
		peer = plan.address;
		greet();
	}
	return fd;
}

/* The users must not all send at the same moment. A greeting renews the entry of a NAT. */
void datagrams_resume(void)
{
	due = now_ns();
	if (plan.datagrams_per_second)
		due += drand48() * NS_PER_SECOND / plan.datagrams_per_second;
	if (!plan.is_host)
		send_to_peer(&(struct header){ .greeting = UINT32_MAX }, sizeof(struct header));
}

int64_t datagrams_send(int64_t now)
{
	if (!plan.datagrams_per_second)
		return NEVER;
	due = MAX(due, now - MOST_LATE_NS);
	for (int sent = 0; due <= now && sent < MOST_AT_ONCE; sent++) {
		struct header header = { now_ns() + clock_ahead, open_window(now), 0 };

		memcpy(buffer, &header, sizeof(header));
		send_to_peer(buffer, plan.datagram_bytes);
		counts.sent += header.window != 0;
		due += NS_PER_SECOND / plan.datagrams_per_second;
	}
	return due;
}

void datagrams_receive(void)
{
	for (int taken = 0; taken < MOST_AT_ONCE; taken++) {
		struct sockaddr_storage from = {};
		struct header header;
		ssize_t length = recvfrom(fd, &header, sizeof(header), MSG_DONTWAIT | MSG_TRUNC,
					  (struct sockaddr *)&from, &(socklen_t){ sizeof(from) });

		if (length < (ssize_t)sizeof(header))
			return;
		if (!header.greeting) {
			count_payload(length);
			if (header.window && header.window == counts.window)
				count_time(now_ns() + clock_ahead - header.sent_at);
		} else if (plan.is_host) {
			peer = from;
			header.sent_at = now_ns();
			send_to_peer(&header, sizeof(header));
		}
	}
}
