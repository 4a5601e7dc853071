/*
 * supervisor serve own|observe|look SILENCE_LIMIT_SECONDS PATH OWNER
 *
 * Obeys the controller on standard input and output, and ends when that pipe
 * closes or stays silent for SILENCE_LIMIT_SECONDS (0: for ever).
 *
 * With "own" it is process 1 of a new PID namespace. However it ends, the
 * kernel then kills all that it started, and with them go the network
 * namespaces, the tmpfs with the keys, the BPF programs and the lock, since
 * none of those has a name outside. With "observe" it shares the machine's
 * PIDs. "look" does too, and leaves not even a folder in the machine's /run. It
 * is for a process that the lab did not start.
 *
 * OWNER is not used. It is there for another run that waits for the lock to read.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "children.h"
#include "counters.h"
#include "message.h"
#include "supervisor.h"

#define WORKSPACE "/run/ovpnlab"
#define EXIT_REFUSED 3
#define READ_BYTES 65536

static int lock_fd, home_netns;
static char outer_pid[16]; /* as the machine sees this process */

static void reply_number(const char *id, int64_t number)
{
	char text[24];

	if (number < 0)
		message_write("error", id, strerror(errno), strlen(strerror(errno)));
	else
		message_write("ok", id, text, sprintf(text, "%" PRId64, number));
}

static int new_netns(void)
{
	int fd;

	if (unshare(CLONE_NEWNET))
		return -1;
	fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (setns(home_netns, CLONE_NEWNET))
		err(1, "cannot leave a new network namespace");
	return fd;
}

/* Files under /proc/sys/net belong to the namespace that opens them. */
static int put(int netns, const char *path, mode_t mode, const char *data, size_t length)
{
	ssize_t written = 0;
	int fd;

	if (netns >= 0 && setns(netns, CLONE_NEWNET))
		return -1;
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
	if (netns >= 0 && setns(home_netns, CLONE_NEWNET))
		err(1, "cannot leave a network namespace");
	if (fd < 0)
		return -1;
	for (; length && (written = write(fd, data, length)) > 0; length -= written)
		data += written;
	close(fd);
	return written < 0 ? -1 : 0;
}

static void get(const char *id, const char *path, off_t offset, size_t limit)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char *data = fd < 0 ? NULL : malloc(limit + 1);
	ssize_t got = data && (!offset || lseek(fd, offset, SEEK_SET) >= 0) ? 0 : -1;
	size_t length = 0;

	/* Files under /proc/sys refuse a read of several megabytes. */
	while (got >= 0 && length < limit &&
	       (got = read(fd, data + length, MIN(limit - length, READ_BYTES))) > 0)
		length += got;
	if (got < 0)
		reply_number(id, -1);
	else
		message_write("ok", id, data, length);
	free(data);
	if (fd >= 0)
		close(fd);
}

static void reply_sockets(const char *id, pid_t pid)
{
	size_t length;
	char *text;
	FILE *out = open_memstream(&text, &length);

	if (!out)
		err(1, "open_memstream");
	print_sockets(out, pid, true);
	fclose(out);
	message_write("ok", id, text, length);
	free(text);
}

static uint64_t calendar_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static void obey(struct message *request)
{
	const char *verb = request->field[0], *id = request->field[1];
	char **arg = request->field + 2;
	uint32_t count = request->count - 2;
	struct stat lock;

	if (!strcmp(verb, "beat"))
		return;
	if (!strcmp(verb, "now"))
		reply_number(id, monotonic_ns());
	else if (!strcmp(verb, "calendar"))
		reply_number(id, calendar_ns());
	else if (!strcmp(verb, "sockets") && count == 1)
		reply_sockets(id, atoi(arg[0]));
	else if (!strcmp(verb, "lock-inode"))
		reply_number(id, fstat(lock_fd, &lock) ? -1 : (int64_t)lock.st_ino);
	else if (!strcmp(verb, "outer-pid"))
		reply_number(id, atoi(outer_pid));
	else if (!strcmp(verb, "lock"))
		reply_number(id, !flock(lock_fd, LOCK_EX | LOCK_NB) ? 1 : errno == EAGAIN ? 0 : -1);
	else if (!strcmp(verb, "netns"))
		reply_number(id, new_netns());
	else if (!strcmp(verb, "open") && count == 1)
		reply_number(id, open(arg[0], O_RDONLY | O_CLOEXEC));
	else if (!strcmp(verb, "close") && count == 1)
		reply_number(id, close(atoi(arg[0])));
	else if (!strcmp(verb, "remove") && count == 1)
		reply_number(id, unlink(arg[0]));
	else if (!strcmp(verb, "put") && count == 4)
		reply_number(id, put(atoi(arg[0]), arg[1], atoi(arg[2]), arg[3], request->length[5]));
	else if (!strcmp(verb, "get") && count == 3)
		get(id, arg[0], strtoull(arg[1], NULL, 10), strtoul(arg[2], NULL, 10));
	else if (!strcmp(verb, "spawn") && count > 4)
		reply_number(id, child_spawn(&(struct launch){ id, atoi(arg[0]), arg[1],
							       atoi(arg[2]), arg + 3 }));
	else if (!strcmp(verb, "signal") && count == 2)
		reply_number(id, child_signal(arg[0], atoi(arg[1])));
	else
		reply_number(id, (errno = ENOSYS, -1));
}

static void on_end(int signal)
{
	children_kill();
	_exit(128 + signal);
}

static void become_process_one(void)
{
	int status;
	pid_t pid;

	if (unshare(CLONE_NEWPID))
		err(EXIT_REFUSED, "cannot make a PID namespace");
	if ((pid = fork()) < 0)
		err(1, "fork");
	if (pid > 0) {
		/* Holding the lock's descriptor here keeps it until every process is gone. */
		close(STDIN_FILENO);
		waitpid(pid, &status, 0);
		exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (readlink("/proc/self", outer_pid, sizeof(outer_pid) - 1) < 0 ||
	    mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
		err(EXIT_REFUSED, "cannot mount /proc");
}

static void make_workspace(const char *mode)
{
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL))
		err(EXIT_REFUSED, "cannot make a mount namespace");
	if (!strcmp(mode, "look") && mount("ovpnlab", "/run", "tmpfs", MS_NOSUID | MS_NODEV, NULL))
		err(EXIT_REFUSED, "cannot mount a private /run");
	mkdir(WORKSPACE, 0755);
	if (mount("ovpnlab", WORKSPACE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0700") ||
	    chdir(WORKSPACE))
		err(EXIT_REFUSED, "cannot mount a tmpfs on " WORKSPACE);
	/* The machine's own view tells who holds the lock. The lab works without it. */
	mkdir("outer-proc", 0755);
	mount("/proc", "outer-proc", NULL, MS_BIND | MS_REC, NULL);
}

int serve_main(int argc, char **argv)
{
	static struct message request;
	struct signalfd_siginfo ended;
	struct pollfd waits[3];
	unsigned silence_limit;
	sigset_t sigchld;
	char self[32];
	int self_fd;

	if (argc != 4)
		errx(2, "usage: serve own|observe|look SILENCE_LIMIT_SECONDS PATH OWNER");
	silence_limit = atoi(argv[1]);
	signal(SIGINT, SIG_IGN); /* Ctrl-C is the controller's, which then closes the pipe */
	signal(SIGPIPE, SIG_IGN);

	/*
	 * A namespace's inode is one for the whole kernel, whatever the container
	 * or chroot, and a lock on it leaves no file behind.
	 */
	if ((lock_fd = open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC)) < 0)
		lock_fd = open("/proc/self/ns/uts", O_RDONLY | O_CLOEXEC);
	home_netns = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	self_fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	make_workspace(argv[0]);
	if (!strcmp(argv[0], "own"))
		become_process_one();
	sprintf(self, "/proc/%d/fd/%d", getpid(), self_fd);
	if (symlink(self, "supervisor"))
		err(1, "symlink");

	/* A stray OPENSSL_ia32cap or LD_PRELOAD would change what is measured. */
	clearenv();
	setenv("PATH", argv[2], 1);
	setenv("LC_ALL", "C", 1);

	/* An alarm also ends a write that is blocked on a dead connection. */
	signal(SIGALRM, on_end);
	signal(SIGTERM, on_end);
	signal(SIGHUP, on_end);
	atexit(children_kill);
	sigemptyset(&sigchld);
	sigaddset(&sigchld, SIGCHLD);
	sigprocmask(SIG_BLOCK, &sigchld, NULL);
	waits[0] = (struct pollfd){ STDIN_FILENO, POLLIN, 0 };
	waits[1] = (struct pollfd){ signalfd(-1, &sigchld, SFD_CLOEXEC), POLLIN, 0 };
	waits[2] = (struct pollfd){ children_open(), POLLIN, 0 };

	reply_number("hello", getpid());
	alarm(silence_limit);
	for (;;) {
		if (poll(waits, 3, -1) < 0)
			continue;
		if (waits[2].revents)
			children_forward();
		if (waits[1].revents && read(waits[1].fd, &ended, sizeof(ended)) > 0)
			children_reap();
		if (waits[0].revents) {
			if (!message_read(&request))
				return 0;
			alarm(silence_limit);
			obey(&request);
		}
	}
}
