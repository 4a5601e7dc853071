/* Gives the tunnels' processes one real-time priority, within bounds that the kernel enforces. */
#ifndef PRIORITY_H
#define PRIORITY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/*
 * Puts every thread of the processes, and this one, on this process's core and
 * under SCHED_FIFO. Each then runs until it blocks, in the same order every time.
 *
 * The kernel kills a thread that runs for `spin_ns` without blocking, and ends a
 * process that takes much more than `run_ns` of CPU time in all. So a build
 * that spins cannot keep the core, even if this program is gone.
 *
 * Returns false if the kernel refuses any of that. The threads are then under
 * SCHED_BATCH, in which waking another does not give the core away.
 */
bool priority_raise(const pid_t *pids, int count, uint64_t spin_ns, uint64_t run_ns);

/* Gives the processes their ordinary priority again. It also runs when this program exits. */
void priority_restore(void);

#endif
