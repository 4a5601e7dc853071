// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Runs on every core's cpu-clock tick, and when its cycle counter overflows.
 *
 * Each tick of the timer yields one sample, so a sample always stands for the
 * same time. On a busy core with a cycle counter, the tick leaves its sample to
 * the next overflow, whose interrupt most CPUs deliver even while the kernel
 * has interrupts off. The timer takes the sample itself on an idle core, where
 * cycles stop, and whenever the counter does not keep up.
 *
 * It reads no kernel structure, so it needs neither BTF nor headers of the
 * running kernel, and one object loads on every architecture. For a process
 * under test it returns 1, and perf writes the call chain, user registers and
 * user stack. For any other task it sends the kernel stack alone.
 */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "sampler.h"

/* The kernel offers its stack helpers to GPL-compatible programs only. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define MAX_DEFERRED 4
/* An uneven tick waits for up to about as long as a packet takes under the instruction clock. */
#define LONGEST_WAIT_NS (1 << 19)
#define MOST_CLOCK_READINGS 1024

const volatile struct settings settings = {};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_TARGETS); /* the loader shrinks it */
	__uint(key_size, sizeof(struct target_name));
	__uint(value_size, sizeof(struct target));
} targets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct core_counts);
} counts SEC(".maps");

/* The loader sets this shortly before the window ends. No tick is deferred after that. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} closing SEC(".maps");

/* A tick is larger than the BPF stack. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct tick);
} scratch SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} ticks SEC(".maps");

static __always_inline int take_sample(void *ctx)
{
	__u32 zero = 0, task = TASK_OTHER;
	struct tick *tick = bpf_map_lookup_elem(&scratch, &zero);
	long bytes;

	if (!tick)
		return 0;
	if (bpf_get_current_pid_tgid() == 0)
		task = TASK_IDLE;
	for (__u32 i = 0; i < MAX_PID_NAMESPACES && i < settings.namespace_count; i++) {
		const volatile struct pid_namespace *space = &settings.namespaces[i];
		struct bpf_pidns_info seen = {};
		struct target *target;

		if (bpf_get_ns_current_pid_tgid(space->dev, space->ino, &seen, sizeof(seen)))
			continue;
		target = bpf_map_lookup_elem(&targets, &(struct target_name){ i, seen.tgid });
		if (target && target->user_stack)
			return 1;
		if (target)
			task = target->task;
		break;
	}

	bytes = bpf_get_stack(ctx, tick->frames, sizeof(tick->frames), 0);
	if (bytes < 0 || bytes > (long)sizeof(tick->frames))
		bytes = 0;
	tick->task = task;
	tick->frame_count = (__u64)bytes / sizeof(tick->frames[0]);
	bpf_perf_event_output(ctx, &ticks, BPF_F_CURRENT_CPU, tick,
			      __builtin_offsetof(struct tick, frames) + bytes);
	return 0;
}

static __always_inline int on_tick(void *ctx)
{
	__u32 zero = 0;
	struct core_counts *core = bpf_map_lookup_elem(&counts, &zero);
	__u32 *is_closing = bpf_map_lookup_elem(&closing, &zero);

	if (!core || !is_closing)
		return 0;
	core->ticks++;
	if (core->overflows && core->deferred < MAX_DEFERRED && !*is_closing &&
	    bpf_get_current_pid_tgid()) {
		core->deferred++;
		return 0;
	}
	return take_sample(ctx);
}

/* The kernel never runs one of these programs inside another. */
SEC("perf_event")
int ovpnlab_tick(void *ctx)
{
	return on_tick(ctx);
}

/*
 * Under the instruction clock every packet takes the same time, so even ticks
 * can keep hitting the same code. This one holds the core for a random time,
 * which moves the code that the next tick hits.
 */
SEC("perf_event")
int ovpnlab_uneven(void *ctx)
{
	__u64 end_ns = bpf_ktime_get_ns() + bpf_get_prandom_u32() % LONGEST_WAIT_NS;

	for (int i = 0; i < MOST_CLOCK_READINGS && bpf_ktime_get_ns() < end_ns; i++)
		;
	return on_tick(ctx);
}

SEC("perf_event")
int ovpnlab_cycles(void *ctx)
{
	__u32 zero = 0;
	struct core_counts *core = bpf_map_lookup_elem(&counts, &zero);

	if (!core)
		return 0;
	core->overflows++;
	if (!core->deferred || !bpf_get_current_pid_tgid())
		return 0;
	core->deferred--;
	core->by_counter++;
	return take_sample(ctx);
}
