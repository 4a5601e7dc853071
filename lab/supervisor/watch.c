/*
 * supervisor watch START_NS STEP_NS STEPS [PID | /FILE | --]...
 *
 * Reads counters on the machine's own clock, so that the delay of the control
 * connection is in no figure. At START_NS and after each step it reads the
 * sockets of each process, and each file. What follows "--" is read the first
 * and the last time only.
 * It prints only at the end, which keeps the measured link quiet.
 * lab/machines/counters.py reads the output.
 */
#include <dirent.h>
#include <err.h>
#include <inttypes.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "supervisor.h"

static void print_socket(FILE *out, int fd)
{
	uint32_t memory[SK_MEMINFO_VARS] = {};
	struct tcp_info tcp = {};
	int protocol = 0;

	getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(protocol) });
	if (protocol == IPPROTO_TCP &&
	    !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){ sizeof(tcp) }))
		fprintf(out, "tcp %" PRIu64 " %" PRIu64 " %u %u\n", (uint64_t)tcp.tcpi_bytes_received,
			(uint64_t)tcp.tcpi_bytes_acked, tcp.tcpi_total_retrans, tcp.tcpi_snd_mss);
	if (protocol == IPPROTO_UDP &&
	    !getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) }))
		fprintf(out, "udp %u\n", memory[SK_MEMINFO_DROPS]);
}

static void print_sockets(FILE *out, pid_t pid)
{
	int process = syscall(SYS_pidfd_open, pid, 0);
	struct dirent *entry;
	char path[32];
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	if (process < 0 || !(folder = opendir(path)))
		err(1, "cannot read the sockets of process %d", pid);
	fprintf(out, "process %d\n", pid);
	while ((entry = readdir(folder))) {
		int fd = entry->d_name[0] == '.' ?
				 -1 :
				 syscall(SYS_pidfd_getfd, process, atoi(entry->d_name), 0);

		if (fd >= 0) {
			print_socket(out, fd);
			close(fd);
		}
	}
	closedir(folder);
	close(process);
}

static void print_file(FILE *out, const char *path)
{
	FILE *file = fopen(path, "r");
	size_t capacity;
	char *line = NULL;

	if (!file)
		return;
	fprintf(out, "file %s\n", path);
	while (getline(&line, &capacity, file) > 0)
		fprintf(out, "|%s", line);
	free(line);
	fclose(file);
}

int watch_main(int argc, char **argv)
{
	uint64_t start_ns, step_ns;
	size_t length;
	char *text;
	FILE *out = open_memstream(&text, &length);
	int steps;

	if (argc < 4 || !out)
		errx(2, "usage: watch START_NS STEP_NS STEPS [PID | /FILE | --]...");
	start_ns = strtoull(argv[0], NULL, 10);
	step_ns = strtoull(argv[1], NULL, 10);
	steps = atoi(argv[2]);
	if (start_ns < monotonic_ns())
		start_ns = monotonic_ns();
	for (int step = 0; step <= steps; step++) {
		sleep_until(start_ns + step * step_ns);
		fprintf(out, "at %" PRIu64 "\n", monotonic_ns());
		for (int i = 3; i < argc; i++) {
			if (argv[i][0] == '/')
				print_file(out, argv[i]);
			else if (argv[i][0] != '-')
				print_sockets(out, atoi(argv[i]));
			else if (step > 0 && step < steps)
				break;
		}
	}
	fclose(out);
	return fwrite(text, 1, length, stdout) != length;
}
