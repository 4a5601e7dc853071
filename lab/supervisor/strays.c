/*
 * supervisor strays DEVICE CORE...
 *
 * Counts the packets that a device of this network namespace receives on one of
 * the given cores. It prints "ready" on standard error, and the count so far at
 * each SIGUSR1. A socket filter does the counting, so this process only sleeps.
 */
#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "supervisor.h"

static void accept_only_on(int fd, int count, char **cores)
{
	static struct sock_filter code[BPF_MAXINSNS];
	struct sock_fprog program = { 0, code };

	if (2 * count + 2 > BPF_MAXINSNS)
		errx(2, "too many cores");
	code[program.len++] =
		(struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_CPU);
	for (int i = 0; i < count; i++) {
		code[program.len++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(cores[i]), 0, 1);
		code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 1);
	}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);
	if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)))
		err(1, "cannot attach a socket filter");
}

int strays_main(int argc, char **argv)
{
	struct sockaddr_ll device = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	uint64_t total = 0;
	sigset_t asking;
	int fd, caught;

	if (argc < 2)
		errx(2, "usage: strays DEVICE CORE...");
	sigemptyset(&asking);
	sigaddset(&asking, SIGUSR1);
	sigprocmask(SIG_BLOCK, &asking, NULL);
	if ((fd = socket(AF_PACKET, SOCK_RAW, 0)) < 0)
		err(1, "cannot open a packet socket");
	accept_only_on(fd, argc - 1, argv + 1);
	/* Nothing is read. Once the smallest buffer is full, the kernel counts without copying. */
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 0 }, sizeof(int)) ||
	    setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){ 1 }, sizeof(int)) ||
	    !(device.sll_ifindex = if_nametoindex(argv[0])) ||
	    bind(fd, (struct sockaddr *)&device, sizeof(device)))
		err(1, "cannot watch %s", argv[0]);
	fputs("ready\n", stderr);
	while (!sigwait(&asking, &caught)) {
		struct tpacket_stats counts;

		if (getsockopt(fd, SOL_PACKET, PACKET_STATISTICS, &counts, &(socklen_t){ sizeof(counts) }))
			err(1, "cannot read the count");
		total += counts.tp_packets; /* with those that did not fit, since the last reading */
		printf("%" PRIu64 "\n", total);
		fflush(stdout);
	}
	return 1;
}
