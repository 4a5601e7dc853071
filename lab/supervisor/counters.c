#include "counters.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "supervisor.h"

/* The kernel has three clocks for a process, each summed over all its threads. */
enum cpu_clock { TICKS, USER_TICKS, EXACT };

static bool read_cpu_clock(pid_t pid, enum cpu_clock kind, uint64_t *ns)
{
	struct timespec time;

	if (clock_gettime((clockid_t)(~(unsigned)pid << 3 | kind), &time))
		return false;
	*ns = time.tv_sec * NS_PER_SECOND + time.tv_nsec;
	return true;
}

static bool read_line(const char *path, char *line, int size)
{
	FILE *file = fopen(path, "r");
	bool read = file && fgets(line, size, file);

	if (file)
		fclose(file);
	return read;
}

/* How long the threads were ready to run without a core; -1 if the kernel does not say. */
static int64_t waited_ns(pid_t pid)
{
	int64_t total = 0, ran, waited;
	struct dirent *thread;
	char path[64], line[128];
	bool known = false;
	DIR *threads;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	if (!(threads = opendir(path)))
		return -1;
	while ((thread = readdir(threads))) {
		snprintf(path, sizeof(path), "/proc/%d/task/%d/schedstat", pid, atoi(thread->d_name));
		if (read_line(path, line, sizeof(line)) &&
		    sscanf(line, "%" SCNd64 " %" SCNd64, &ran, &waited) == 2 && ran) {
			total += waited;
			known = true;
		}
	}
	closedir(threads);
	return known ? total : -1;
}

/* Prints nothing for a process that has ended, even if its parent has not collected it yet. */
void print_cpu_time(FILE *out, pid_t pid)
{
	uint64_t exact, ticks, user_ticks;
	char path[32], line[512], *name_end;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	if (!read_cpu_clock(pid, EXACT, &exact) || !read_cpu_clock(pid, TICKS, &ticks) ||
	    !read_cpu_clock(pid, USER_TICKS, &user_ticks) || !read_line(path, line, sizeof(line)) ||
	    !(name_end = strrchr(line, ')')) || name_end[2] == 'Z')
		return;
	fprintf(out, "time %d %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRId64 " %d\n", pid, exact, ticks,
		user_ticks, waited_ns(pid), name_end[2] == 'T' || name_end[2] == 't');
}

/*
 * Prints what a process's first thread does now: its state, and if it sleeps, the number and the
 * first argument of its system call. If that argument is a child's PID, the child's name follows.
 */
void print_state(FILE *out, pid_t pid)
{
	char path[64], line[512], child[32] = "", *name_end, state;
	unsigned long argument = 0;
	int call = -1;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	if (!read_line(path, line, sizeof(line)) || !(name_end = strrchr(line, ')')))
		return;
	state = name_end[2];
	snprintf(path, sizeof(path), "/proc/%d/syscall", pid);
	if ((state == 'S' || state == 'D') && read_line(path, line, sizeof(line)) &&
	    sscanf(line, "%d %lx", &call, &argument) != 2)
		state = 'R'; /* It has woken since. */
	/* A container has its own PIDs, and its own /proc. */
	snprintf(path, sizeof(path), "/proc/%d/root/proc/%d/comm", pid, (int)argument);
	if (call == SYS_wait4 && read_line(path, child, sizeof(child)))
		child[strcspn(child, "\n")] = '\0';
	fprintf(out, "state %d %c %d %d %s\n", pid, state, call, (int)argument, child);
}

struct socket_sums {
	uint64_t received, retransmits, drops, most_sent;
	unsigned mss, udp_count;
	int busiest; /* a socket that stays open until it is printed; -1 for none */
	uint64_t most_moved;
};

static int socket_option(int fd, int name)
{
	int value = 0;

	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* The fields are those of `Transport` in lab/machines/counters.py. */
static void print_transport(FILE *out, pid_t pid, int fd)
{
	char congestion[17] = "-";
	struct tcp_info tcp = {};

	if (socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP) {
		getsockopt(fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){ sizeof(tcp) });
		getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, congestion, &(socklen_t){ 16 });
	}
	fprintf(out, "transport %s %d %d %d %u %" PRIu64 " %u\n",
		congestion, pid, socket_option(fd, SO_SNDBUF), socket_option(fd, SO_RCVBUF),
		tcp.tcpi_data_segs_out, (uint64_t)tcp.tcpi_snd_cwnd * tcp.tcpi_snd_mss, tcp.tcpi_rtt);
}

static void add_socket(struct socket_sums *sums, int fd, FILE *each)
{
	uint32_t memory[SK_MEMINFO_VARS] = {};
	struct tcp_info tcp = {};
	int protocol = socket_option(fd, SO_PROTOCOL);

	if (protocol == IPPROTO_TCP &&
	    !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){ sizeof(tcp) })) {
		sums->received += tcp.tcpi_bytes_received;
		sums->retransmits += tcp.tcpi_total_retrans;
		if (tcp.tcpi_bytes_acked >= sums->most_sent) {
			sums->most_sent = tcp.tcpi_bytes_acked;
			sums->mss = tcp.tcpi_snd_mss;
		}
		if (each)
			fprintf(each, "stream %" PRIu64 "\n", (uint64_t)tcp.tcpi_bytes_received);
	}
	if (protocol == IPPROTO_UDP &&
	    !getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) })) {
		sums->drops += memory[SK_MEMINFO_DROPS];
		sums->udp_count++;
	}
	if (each && (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) &&
	    tcp.tcpi_bytes_acked + tcp.tcpi_bytes_received >= sums->most_moved) {
		sums->most_moved = tcp.tcpi_bytes_acked + tcp.tcpi_bytes_received;
		if (sums->busiest >= 0)
			close(sums->busiest);
		sums->busiest = dup(fd);
	}
}

void print_sockets(FILE *out, pid_t pid, bool each)
{
	int process = syscall(SYS_pidfd_open, pid, 0);
	struct socket_sums sums = { .busiest = -1 };
	struct dirent *entry;
	char path[32];
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	if (process >= 0 && (folder = opendir(path))) {
		while ((entry = readdir(folder))) {
			int fd = entry->d_name[0] == '.' ?
					 -1 :
					 syscall(SYS_pidfd_getfd, process, atoi(entry->d_name), 0);

			if (fd >= 0) {
				add_socket(&sums, fd, each ? out : NULL);
				close(fd);
			}
		}
		closedir(folder);
		fprintf(out, "sockets %d %" PRIu64 " %" PRIu64 " %" PRIu64 " %u %u\n", pid,
			sums.received, sums.retransmits, sums.drops, sums.mss, sums.udp_count);
		if (sums.busiest >= 0) {
			print_transport(out, pid, sums.busiest);
			close(sums.busiest);
		}
	}
	if (process >= 0)
		close(process);
}

/* `list` is like ",0,1,". */
void print_cores(FILE *out, const char *list)
{
	FILE *file = fopen("/proc/stat", "r");
	char line[256], wanted[16];

	while (file && fgets(line, sizeof(line), file) && !strncmp(line, "cpu", 3)) {
		snprintf(wanted, sizeof(wanted), ",%d,", atoi(line + 3));
		if (line[3] != ' ' && strstr(list, wanted))
			fprintf(out, "core %s", line + 3);
	}
	if (file)
		fclose(file);
}

void print_file(FILE *out, const char *path)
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

/* Prints a file that holds one 64-bit number as if it were text. */
void print_number(FILE *out, const char *path)
{
	int fd = open(path, O_RDONLY);
	uint64_t number;

	if (fd >= 0 && read(fd, &number, sizeof(number)) == sizeof(number))
		fprintf(out, "file %s\n|%" PRIu64 "\n", path, number);
	if (fd >= 0)
		close(fd);
}

/* Prints one device's line of /proc/PID/net/dev, which may list hundreds of others. */
void print_device(FILE *out, pid_t pid, const char *name)
{
	char path[32], line[512], found[17];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/net/dev", pid);
	if (!(file = fopen(path, "r")))
		return;
	while (fgets(line, sizeof(line), file))
		if (sscanf(line, " %16[^:]", found) == 1 && !strcmp(found, name))
			fprintf(out, "file %s\n|%s", path, line);
	fclose(file);
}
