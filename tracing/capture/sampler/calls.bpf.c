// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Counts the system calls of some processes by number. It reads none of their arguments. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "calls.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct counting));
} counting SEC(".maps");

/* This gives each process's place on the command line, by its PID. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_COUNTED_PROCESSES);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
} processes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_DISTINCT_CALLS);
	__uint(key_size, sizeof(struct call));
	__uint(value_size, sizeof(__u64));
} calls SEC(".maps");

SEC("raw_tracepoint/sys_enter")
int ovpnlab_calls(struct bpf_raw_tracepoint_args *context)
{
	__u32 zero = 0, *place;
	__u64 none = 0, *count;
	struct counting *now = bpf_map_lookup_elem(&counting, &zero);
	struct bpf_pidns_info seen = {};
	struct call call;

	if (!now || !now->is_on ||
	    bpf_get_ns_current_pid_tgid(now->space.dev, now->space.ino, &seen, sizeof(seen)) ||
	    !(place = bpf_map_lookup_elem(&processes, &seen.tgid)))
		return 0;
	call = (struct call){ *place, context->args[1] };
	if (!bpf_map_lookup_elem(&calls, &call))
		bpf_map_update_elem(&calls, &call, &none, BPF_NOEXIST);
	if ((count = bpf_map_lookup_elem(&calls, &call)))
		__sync_fetch_and_add(count, 1);
	return 0;
}
