/*
 * sampler calls NANOSECONDS PID DEVICES_FILE [PID DEVICES_FILE]...
 *
 * Counts each process's system calls for so long, or until SIGINT. The processes
 * must be in one PID namespace. It prints "ready" on standard error once it counts.
 *
 * Calls per packet need both counts over the same time. So it reads each
 * process's DEVICES_FILE, a /proc/PID/net/dev, right after it starts counting and
 * right after it stops. PLACE is a process's place on the command line:
 *
 *   before PLACE LINE, after PLACE LINE    for each line of that file
 *   call PLACE NUMBER COUNT
 */
#include "calls.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "process.h"

#define EXIT_REFUSED 3

__asm__(".pushsection .rodata\n.balign 8\n"
	".globl calls_object_start, calls_object_end\n"
	"calls_object_start: .incbin \"calls.bpf.o\"\n"
	"calls_object_end:\n.popsection");
extern const char calls_object_start[], calls_object_end[];

static struct bpf_object *object;
static struct counting counting;

static void update(const char *map, const void *key, const void *value)
{
	if (bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, map), key, value, BPF_ANY))
		err(EXIT_REFUSED, "the kernel refused an entry of %s", map);
}

static void switch_counting(bool on, int count, char **pairs)
{
	char line[512];

	counting.is_on = on;
	update("counting", &(__u32){ 0 }, &counting);
	for (int place = 0; place < count; place++) {
		FILE *devices = fopen(pairs[2 * place + 1], "r");

		if (!devices)
			err(1, "%s", pairs[2 * place + 1]);
		while (fgets(line, sizeof(line), devices))
			printf("%s %d %s", on ? "before" : "after", place, line);
		fclose(devices);
	}
}

static void print_calls(void)
{
	int calls = bpf_object__find_map_fd_by_name(object, "calls");
	struct call call, *last = NULL;
	__u64 count;

	for (; !bpf_map_get_next_key(calls, last, &call); last = &call)
		if (!bpf_map_lookup_elem(calls, &call, &count))
			printf("call %u %u %llu\n", call.process, call.number, (unsigned long long)count);
}

int calls_main(int argc, char **argv)
{
	static char output[1 << 20]; /* so that no write falls between two readings */
	int count = (argc - 1) / 2;
	unsigned long long ns;
	sigset_t interrupt;

	if (count < 1 || count > MAX_COUNTED_PROCESSES)
		errx(2, "usage: sampler calls NANOSECONDS PID DEVICES_FILE...");
	setvbuf(stdout, output, _IOFBF, sizeof(output));
	sigemptyset(&interrupt);
	sigaddset(&interrupt, SIGINT);
	sigprocmask(SIG_BLOCK, &interrupt, NULL);
	object = bpf_object__open_mem(calls_object_start, calls_object_end - calls_object_start, NULL);
	if (libbpf_get_error(object) || bpf_object__load(object))
		err(EXIT_REFUSED, "the kernel refused the BPF program");
	for (__u32 place = 0; place < (__u32)count; place++)
		update("processes",
		       &(__u32){ process_identify(atoi(argv[1 + 2 * place]), &counting.space) }, &place);
	if (bpf_raw_tracepoint_open(
		    "sys_enter",
		    bpf_program__fd(bpf_object__find_program_by_name(object, "ovpnlab_calls"))) < 0)
		err(EXIT_REFUSED, "the kernel refused BPF on its system calls");

	/* Nothing should come between a switch and its readings. From here it hardly runs. */
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 });
	switch_counting(true, count, argv + 1);
	fputs("ready\n", stderr);
	ns = strtoull(argv[0], NULL, 10);
	sigtimedwait(&interrupt, NULL, &(struct timespec){ ns / 1000000000, ns % 1000000000 });
	switch_counting(false, count, argv + 1);
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	print_calls();
	return fflush(stdout) != 0;
}
