/* What the BPF program and its loader share. */
#ifndef SAMPLER_H
#define SAMPLER_H

#include <linux/types.h>

#define MAX_TARGETS 8192
#define MAX_PID_NAMESPACES 8
#define MAX_KERNEL_FRAMES 127

/* A tick's task is the number of its target, or one of these. */
#define TASK_IDLE 0xfffe
#define TASK_OTHER 0xffff

/*
 * A process is named by its PID namespace and its PID there. A PID of the
 * root namespace cannot be learned from inside a container.
 */
struct pid_namespace {
	__u64 dev;
	__u64 ino;
};

struct settings {
	__u64 namespace_count;
	struct pid_namespace namespaces[MAX_PID_NAMESPACES];
};

struct target_name {
	__u32 namespace; /* its place in the settings */
	__u32 pid;
};

struct target {
	__u32 task;
	__u32 user_stack;
};

/* What one core has counted. */
struct core_counts {
	__u64 ticks;      /* of the timer; those that never reach the loader are lost samples */
	__u64 overflows;  /* of the cycle counter */
	__u64 deferred;   /* ticks whose sample the cycle counter has yet to take */
	__u64 by_counter; /* ticks whose sample it took */
};

/* A tick of a task whose user stack is none of our business. */
struct tick {
	__u32 task;
	__u32 frame_count;
	__u64 frames[MAX_KERNEL_FRAMES];
};

#endif
