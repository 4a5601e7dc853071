#include "priority.h"

#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define LOWEST_REAL_TIME_PRIORITY 1
#define SPARE_CPU_SECONDS 3

static const pid_t *processes;
static int process_count;

/* Returns false if the kernel refused the policy for any thread. */
static bool set_policy(pid_t pid, int policy)
{
	struct sched_param priority = { policy == SCHED_FIFO ? LOWEST_REAL_TIME_PRIORITY : 0 };
	struct dirent *entry;
	bool granted = true;
	cpu_set_t cores[8192 / CPU_SETSIZE]; /* as many cores as Linux can have */
	char path[32];
	DIR *threads;

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	if (sched_getaffinity(0, sizeof(cores), cores) || !(threads = opendir(path)))
		return true; /* It has ended, which the first burst will show. */
	while ((entry = readdir(threads))) {
		pid_t thread = atoi(entry->d_name);

		if (!thread)
			continue;
		sched_setaffinity(thread, sizeof(cores), cores);
		/* A script that the process starts does not inherit the priority. */
		granted &= !sched_setscheduler(thread, policy | SCHED_RESET_ON_FORK, &priority);
	}
	closedir(threads);
	return granted;
}

/* Only the soft limit is set, since raising a hard one again takes a further privilege. */
static bool set_cpu_limit(pid_t pid, rlim_t seconds)
{
	struct rlimit limit;

	if (prlimit(pid, RLIMIT_CPU, NULL, &limit))
		return false;
	limit.rlim_cur = seconds < limit.rlim_max ? seconds : limit.rlim_max;
	return !prlimit(pid, RLIMIT_CPU, &limit, NULL);
}

static bool bound(pid_t pid, uint64_t spin_ns, uint64_t run_ns)
{
	struct rlimit spin = { spin_ns / 1000, spin_ns / 1000 };
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &used))
		return false;
	return !prlimit(pid, RLIMIT_RTTIME, &spin, NULL) &&
	       set_cpu_limit(pid, used.tv_sec + 2 * run_ns / 1000000000 + SPARE_CPU_SECONDS);
}

bool priority_raise(const pid_t *pids, int count, uint64_t spin_ns, uint64_t run_ns)
{
	bool granted = bound(getpid(), spin_ns, run_ns) && set_policy(getpid(), SCHED_FIFO);

	processes = pids, process_count = count;
	atexit(priority_restore);
	for (int i = 0; i < count && granted; i++)
		granted = bound(pids[i], spin_ns, run_ns) && set_policy(pids[i], SCHED_FIFO);
	for (int i = -1; i < count && !granted; i++)
		set_policy(i < 0 ? getpid() : pids[i], SCHED_BATCH);
	return granted;
}

void priority_restore(void)
{
	for (int i = 0; i < process_count; i++) {
		set_policy(processes[i], SCHED_OTHER);
		set_cpu_limit(processes[i], RLIM_INFINITY);
	}
	process_count = 0;
	set_policy(getpid(), SCHED_OTHER);
}
