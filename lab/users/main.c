/*
 * users client|host COUNTER_FILE WINDOW_FILE ADDRESS PORT LIFETIME_SECONDS SAME_CLOCK GRACE_NS
 *       DATAGRAMS_PER_SECOND DATAGRAM_BYTES EXCHANGES_PER_SECOND AT_ONCE BYTES_UP BYTES_DOWN
 *       STREAM_BYTES_PER_SECOND
 *
 * One side of one user's traffic. The client opens every connection, as it must behind NAT.
 *
 * It prints "ready" once it can begin, and is then paused. SIGUSR2 lets it send, and SIGUSR1 pauses
 * it again. COUNTER_FILE always holds the payload that it has received, as a 64-bit number.
 *
 * WINDOW_FILE holds "NUMBER START_NS END_NS". What begins within that time is counted, however late
 * it ends. GRACE_NS after a pause, or later while exchanges are under way, it prints
 * "window NUMBER SENT RECEIVED BUCKET:COUNT...". Bucket n holds the times near 1.02^n microseconds.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>

#include "users.h"

/* Linux sends a lost SYN again after 1 s. An exchange that takes longer than this has failed. */
#define LONGEST_EXCHANGE_NS (NS_PER_SECOND * 5 / 4)

struct plan plan;
struct counts counts;
bool is_paused = true;
char buffer[BUFFER_BYTES];

static uint64_t *payload_bytes;
static int window_file;
static int64_t window_start, window_end;

int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

void count_payload(int64_t bytes)
{
	__atomic_store_n(payload_bytes, *payload_bytes + bytes, __ATOMIC_RELAXED);
}

void count_time(int64_t ns)
{
	long bucket = lround(log(MAX(ns / 1e3, 1)) / log(1.02));

	counts.received++;
	counts.times[MIN(bucket, TIME_BUCKETS - 1)]++;
}

static void read_window(void)
{
	char text[64] = "";
	uint64_t number;

	if (now_ns() > window_end && pread(window_file, text, sizeof(text) - 1, 0) > 0 &&
	    sscanf(text, "%" SCNu64 " %" SCNd64 " %" SCNd64, &number, &window_start, &window_end) == 3 &&
	    number != counts.window)
		counts = (struct counts){ .window = number };
}

uint64_t open_window(int64_t now)
{
	return window_start <= now && now < window_end ? counts.window : 0;
}

static void print_counts(void)
{
	printf("window %" PRIu64 " %" PRIu64 " %" PRIu64, counts.window, counts.sent, counts.received);
	for (int bucket = 0; bucket < TIME_BUCKETS; bucket++)
		if (counts.times[bucket])
			printf(" %d:%u", bucket, counts.times[bucket]);
	puts("");
	fflush(stdout);
}

static void read_arguments(char **argv)
{
	static struct sockaddr_storage address;
	struct sockaddr_in *old = (struct sockaddr_in *)&address;
	struct sockaddr_in6 *new = (struct sockaddr_in6 *)&address;
	int counter = open(argv[2], O_RDWR);

	payload_bytes = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED, counter, 0);
	if (payload_bytes == MAP_FAILED || (window_file = open(argv[3], O_RDONLY)) < 0)
		err(1, "cannot open its files");
	if (inet_pton(AF_INET, argv[4], &old->sin_addr) == 1)
		address.ss_family = AF_INET;
	else if (inet_pton(AF_INET6, argv[4], &new->sin6_addr) == 1)
		address.ss_family = AF_INET6;
	old->sin_port = htons(atoi(argv[5])); /* Both kinds of address have it in the same place. */
	plan = (struct plan){
		.is_host = !strcmp(argv[1], "host"),
		.address = address,
		.same_clock = atoi(argv[7]),
		.datagrams_per_second = atof(argv[9]),
		.datagram_bytes = MIN(atoi(argv[10]), BUFFER_BYTES),
		.exchanges_per_second = atof(argv[11]),
		.at_once = MIN(atoi(argv[12]), MOST_CONNECTIONS),
		.bytes_up = atoll(argv[13]),
		.bytes_down = atoll(argv[14]),
		.stream_bytes_per_second = MIN(atoll(argv[15]), UINT32_MAX - 1),
	};
}

int main(int argc, char **argv)
{
	static struct pollfd waits[3 + MOST_CONNECTIONS];
	int64_t grace_ns, paused_at = NEVER;
	sigset_t signals;

	if (argc != 16)
		errx(2, "see the usage in main.c");
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	sigaddset(&signals, SIGUSR2);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	alarm(atoi(argv[6]));
	read_arguments(argv);
	grace_ns = atoll(argv[8]);
	srand48(now_ns());
	for (int at = 0; at < BUFFER_BYTES; at++) /* Compression must gain nothing. */
		buffer[at] = lrand48();
	exchanges_open();
	waits[0] = (struct pollfd){ signalfd(-1, &signals, 0), POLLIN, 0 };
	waits[1] = (struct pollfd){ datagrams_open(), POLLIN, 0 };
	puts("ready");
	fflush(stdout);
	for (;;) {
		int64_t now = now_ns(), next = NEVER, left;
		struct signalfd_siginfo told;
		struct timespec timeout;
		int count;

		if (!is_paused) {
			int64_t next_exchange = exchanges_begin(now), next_datagram = datagrams_send(now);

			next = MIN(next_exchange, next_datagram);
		} else if (paused_at != NEVER) {
			next = paused_at + grace_ns + (exchanges_are_counted() ? 0 : LONGEST_EXCHANGE_NS);
			if (now >= next) {
				print_counts();
				next = paused_at = NEVER;
			}
		}
		count = exchanges_waits(waits + 2);
		left = MAX(next - now, 0);
		timeout = (struct timespec){ left / NS_PER_SECOND, left % NS_PER_SECOND };
		ppoll(waits, 2 + count, next == NEVER ? NULL : &timeout, NULL);
		read_window();
		if (waits[1].revents)
			datagrams_receive();
		exchanges_work(waits + 2, count);
		if (!waits[0].revents || read(waits[0].fd, &told, sizeof(told)) <= 0)
			continue;
		is_paused = told.ssi_signo == SIGUSR1;
		paused_at = is_paused ? now_ns() : NEVER;
		if (!is_paused) {
			datagrams_resume();
			exchanges_resume();
		}
	}
}
