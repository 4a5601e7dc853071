/* What the parts of the generator share. main.c describes the program. */
#ifndef USERS_H
#define USERS_H

#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

#define NS_PER_SECOND 1000000000LL
#define NEVER INT64_MAX
#define MOST_CONNECTIONS 512
#define BUFFER_BYTES 65536
#define TIME_BUCKETS 1024

struct plan {
	bool is_host, same_clock;
	double datagrams_per_second; /* that this side sends; infinity for a flood */
	int datagram_bytes;
	double exchanges_per_second;
	int at_once;
	int64_t bytes_up, bytes_down; /* of one exchange */
	uint32_t stream_bytes_per_second; /* If set, the response has no end. */
	struct sockaddr_storage address; /* the host's */
};

/* What is counted of one window. */
struct counts {
	uint64_t window; /* its number */
	uint64_t sent, received; /* datagrams; or exchanges that began, and that completed */
	uint32_t times[TIME_BUCKETS];
};

extern struct plan plan;
extern struct counts counts;
extern bool is_paused;
extern char buffer[BUFFER_BYTES];

int64_t now_ns(void);
/* Returns the number of the window that is open, or 0. */
uint64_t open_window(int64_t now);
void count_payload(int64_t bytes);
void count_time(int64_t ns);

int datagrams_open(void);
void datagrams_resume(void);
void datagrams_receive(void);
int64_t datagrams_send(int64_t now); /* Returns when to call it again. */

void exchanges_open(void);
void exchanges_resume(void);
int64_t exchanges_begin(int64_t now); /* Returns when to call it again. */
int exchanges_waits(struct pollfd *waits);
void exchanges_work(const struct pollfd *waits, int count);
bool exchanges_are_counted(void);

#endif
