/*
 * relay CLIENT_NETNS SERVER_NETNS DEVICE SEED DELAY_NS JITTER_NS LOSS REORDERING DROP_FRAGMENTS
 *       UP_BYTES_PER_SECOND UP_QUEUE_NS DOWN_BYTES_PER_SECOND DOWN_QUEUE_NS
 *
 * A line between two network namespaces, each of which gets a tap device. A
 * rate of 0 is no limit. It prints "ready" on standard error, and at each
 * SIGUSR1 a line of JSON with what it has done. It carries no multicast, so the
 * ends must be told each other's hardware address. docs/lines.md has the model.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "lane.h"

#define NS_PER_SECOND 1000000000ull
#define FRAME_BYTES_MAX (65535 + 14)
#define READS_AT_A_TIME 64

/*
 * Waking costs more than a packet does. So while packets keep coming and use at
 * least half of a limited rate, the relay works in rounds of this length. In any
 * other case it times each packet by itself: there a CPU may be the limit, and
 * packets in batches would cost the ends less than those of a direct link.
 */
#define ROUND_NS 400000
#define BUSY_WAKINGS 4
#define USE_SPAN_NS 20000000

static volatile sig_atomic_t asked;

static void on_asked(int signal)
{
	asked = signal;
}

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

/* It offers no offloads, so the kernel hands over single frames, as it would to a wire. */
static int open_tap(const char *netns, const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
	int space = open(netns, O_RDONLY), tap;

	if (space < 0 || setns(space, CLONE_NEWNET))
		err(1, "cannot enter %s", netns);
	close(space);
	strncpy(request.ifr_name, name, IFNAMSIZ - 1);
	if ((tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK)) < 0 || ioctl(tap, TUNSETIFF, &request))
		err(1, "cannot make a tap device");
	return tap;
}

/* Returns how many frames it took. They have waited for about `waited_ns`. */
static int take_frames(struct lane *lane, uint64_t waited_ns)
{
	static uint8_t frame[FRAME_BYTES_MAX];
	ssize_t bytes;
	int count = 0;

	for (; count < READS_AT_A_TIME && (bytes = read(lane->from, frame, sizeof(frame))) > 0; count++)
		lane_accept(lane, frame, bytes, now_ns() - waited_ns);
	return count;
}

static void report(const struct lane *up, const struct lane *down)
{
	asked = 0;
	fputs("{\"up\":", stdout);
	lane_print(up, stdout);
	fputs(",\"down\":", stdout);
	lane_print(down, stdout);
	puts("}");
	fflush(stdout);
}

/* Whether a direction used half of its rate, in the last whole span. */
static bool is_well_used(struct lane *up, struct lane *down, uint64_t now)
{
	static uint64_t span_began_ns;
	static bool well_used;

	if (now - span_began_ns >= USE_SPAN_NS) {
		well_used = 2 * up->sending_ns >= now - span_began_ns ||
			    2 * down->sending_ns >= now - span_began_ns;
		up->sending_ns = down->sending_ns = 0;
		span_began_ns = now;
	}
	return well_used;
}

static _Noreturn void carry(struct lane *up, struct lane *down)
{
	struct pollfd taps[] = { { up->from, POLLIN, 0 }, { down->from, POLLIN, 0 } };
	uint64_t last_work_ns = 0, waited_ns = 0;
	int wakings = 0; /* in a row, each soon after the one before */
	sigset_t open, closed;

	sigemptyset(&closed);
	sigaddset(&closed, SIGUSR1);
	sigprocmask(SIG_BLOCK, &closed, &open);
	for (;;) {
		uint64_t began_ns = now_ns(), due_ns, down_due_ns, now, wait_ns;
		size_t held_bytes = up->held_bytes + down->held_bytes;
		int from_client = take_frames(up, waited_ns), from_server = take_frames(down, waited_ns);
		bool busy;

		due_ns = lane_deliver(up, now_ns());
		if ((down_due_ns = lane_deliver(down, now_ns())) < due_ns)
			due_ns = down_due_ns;
		now = now_ns();
		if (from_client || from_server || held_bytes != up->held_bytes + down->held_bytes) {
			if (began_ns - last_work_ns > 2 * ROUND_NS)
				wakings = 0;
			else if (wakings < BUSY_WAKINGS)
				wakings++;
			last_work_ns = now;
		} else {
			wakings = 0;
		}

		busy = is_well_used(up, down, now) && wakings == BUSY_WAKINGS;
		wait_ns = busy ? ROUND_NS : due_ns > now ? due_ns - now : 0;
		if (from_client == READS_AT_A_TIME || from_server == READS_AT_A_TIME)
			wait_ns = 0;
		if (wait_ns > NS_PER_SECOND - 1)
			wait_ns = NS_PER_SECOND - 1;
		waited_ns = busy ? wait_ns / 2 : 0;
		ppoll(taps, busy ? 0 : 2, &(struct timespec){ 0, wait_ns }, &open);
		if (asked)
			report(up, down);
	}
}

static struct lane lane_of(int from, int to, struct wire wire, uint64_t seed, char **words)
{
	double rate = strtod(words[0], NULL);

	return (struct lane){ from, to, wire, .ns_per_byte = rate ? NS_PER_SECOND / rate : 0,
			      .queue_ns = strtoull(words[1], NULL, 10), .random = seed };
}

int main(int argc, char **argv)
{
	struct lane up, down;
	struct wire wire;
	int client, server;
	uint64_t seed;

	if (argc != 14)
		errx(2, "ovpnlab starts this program; its source says how");
	client = open_tap(argv[1], argv[3]);
	server = open_tap(argv[2], argv[3]);
	seed = strtoull(argv[4], NULL, 10);
	wire = (struct wire){ strtoull(argv[5], NULL, 10), strtoull(argv[6], NULL, 10),
			      strtod(argv[7], NULL), strtod(argv[8], NULL), atoi(argv[9]) };
	up = lane_of(client, server, wire, seed, argv + 10);
	down = lane_of(server, client, wire, seed << 32, argv + 12);

	prctl(PR_SET_TIMERSLACK, 1);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = on_asked }, NULL);
	fputs("ready\n", stderr);
	carry(&up, &down);
}
