/*
 * Exchanges over TCP. The client connects and sends a request. The host reads it, sends the
 * response and closes. An exchange is timed from the connect call until the response's end.
 */
#include <err.h>
#include <errno.h>
#include <math.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "users.h"

struct connection {
	int fd;
	int64_t to_send, to_receive, began;
	uint64_t window;
};

static struct connection connections[MOST_CONNECTIONS];
static int count, listener = -1;
static int64_t due;

static int64_t response_bytes(void)
{
	return plan.stream_bytes_per_second ? NEVER : plan.bytes_down;
}

void exchanges_open(void)
{
	if (!plan.is_host)
		return;
	listener = socket(plan.address.ss_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
	setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	if (plan.stream_bytes_per_second) {
		setsockopt(listener, SOL_SOCKET, SO_MAX_PACING_RATE, &plan.stream_bytes_per_second,
			   sizeof(plan.stream_bytes_per_second));
		/* Otherwise a paused stream would go on from its buffer. */
		setsockopt(listener, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
			   &(int){ plan.stream_bytes_per_second / 20 + 3000 }, sizeof(int));
	}
	if (bind(listener, (struct sockaddr *)&plan.address, sizeof(plan.address)) ||
	    listen(listener, MOST_CONNECTIONS))
		err(1, "cannot listen");
}

static int64_t random_gap(void)
{
	return -log(1 - drand48()) * NS_PER_SECOND / plan.exchanges_per_second;
}

void exchanges_resume(void)
{
	due = plan.exchanges_per_second ? now_ns() + random_gap() : NEVER;
}

/* An exchange that cannot even begin counts as one that failed. */
static bool begin(int64_t now)
{
	uint64_t window = plan.stream_bytes_per_second ? 0 : open_window(now);
	int fd;

	counts.sent += window != 0;
	if (count == MOST_CONNECTIONS ||
	    (fd = socket(plan.address.ss_family, SOCK_STREAM | SOCK_NONBLOCK, 0)) < 0)
		return false;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	if (connect(fd, (struct sockaddr *)&plan.address, sizeof(plan.address)) &&
	    errno != EINPROGRESS) {
		close(fd);
		return false;
	}
	connections[count++] = (struct connection){ fd, plan.bytes_up, response_bytes(), now, window };
	return true;
}

int64_t exchanges_begin(int64_t now)
{
	if (plan.is_host)
		return NEVER;
	for (; due <= now; due += random_gap())
		begin(now);
	while (count < plan.at_once)
		if (!begin(now))
			return now + NS_PER_SECOND / 100;
	return due;
}

static bool wants_to_send(const struct connection *each)
{
	if (!plan.is_host)
		return each->to_send > 0;
	return !each->to_receive && !(is_paused && plan.stream_bytes_per_second);
}

int exchanges_waits(struct pollfd *waits)
{
	waits[0] = (struct pollfd){ count < MOST_CONNECTIONS ? listener : -1, POLLIN, 0 };
	for (int n = 0; n < count; n++)
		waits[1 + n] = (struct pollfd){ connections[n].fd,
						wants_to_send(&connections[n]) ? POLLOUT : POLLIN, 0 };
	return 1 + count;
}

/* Returns whether the connection stays open. */
static bool advance(struct connection *each)
{
	static char received[BUFFER_BYTES];
	ssize_t moved;

	if (wants_to_send(each)) {
		if ((moved = send(each->fd, buffer, MIN(each->to_send, BUFFER_BYTES), 0)) < 0)
			return errno == EAGAIN;
		each->to_send -= moved;
		return !plan.is_host || each->to_send;
	}
	if ((moved = recv(each->fd, received, sizeof(received), 0)) <= 0)
		return moved < 0 && errno == EAGAIN;
	count_payload(moved);
	each->to_receive -= MIN(moved, each->to_receive);
	if (!plan.is_host && !each->to_receive && each->window && each->window == counts.window) {
		count_time(now_ns() - each->began);
		each->window = 0;
	}
	return true;
}

void exchanges_work(const struct pollfd *waits, int waited)
{
	int fd;

	for (int n = waited - 2; n >= 0; n--) {
		if (waits[1 + n].revents && !advance(&connections[n])) {
			close(connections[n].fd);
			connections[n] = connections[--count];
		}
	}
	while (waits[0].revents && count < MOST_CONNECTIONS &&
	       (fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0)
		connections[count++] = (struct connection){ fd, response_bytes(), plan.bytes_up, 0, 0 };
}

bool exchanges_are_counted(void)
{
	for (int n = 0; n < count; n++)
		if (connections[n].window && connections[n].window == counts.window)
			return false;
	return true;
}
