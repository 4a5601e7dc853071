/* What the counter of system calls and its BPF program share. */
#ifndef CALLS_H
#define CALLS_H

#include "sampler.h"

#define MAX_COUNTED_PROCESSES 256
#define MAX_DISTINCT_CALLS 8192

struct call {
	__u32 process; /* its place on the command line */
	__u32 number;
};

struct counting {
	struct pid_namespace space;
	__u64 is_on;
};

int calls_main(int argc, char **argv);

#endif
