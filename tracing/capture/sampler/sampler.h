/* What the BPF program and its loader share. */
#ifndef SAMPLER_H
#define SAMPLER_H

#include <linux/types.h>

#define MAX_TARGETS 8
#define MAX_KERNEL_FRAMES 127

/* A tick's task is an index into settings.targets, or one of these. */
#define TASK_IDLE 0xfffe
#define TASK_OTHER 0xffff

/*
 * A process is named by its PID namespace and its PID there. A PID of the
 * root namespace cannot be learned from inside a container.
 */
struct target {
	__u64 pidns_dev;
	__u64 pidns_ino;
	__u32 pid;
	__u32 user_stack;
};

struct settings {
	__u64 target_count;
	struct target targets[MAX_TARGETS];
};

/* A tick of a task whose user stack is none of our business. */
struct tick {
	__u32 task;
	__u32 frame_count;
	__u64 frames[MAX_KERNEL_FRAMES];
};

#endif
