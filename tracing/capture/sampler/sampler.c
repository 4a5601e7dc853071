/*
 * sampler HZ COUNTER WINDOW_FILE [stack:PID | task:PID]...
 *
 * Loading can take seconds on a busy board, so the window is chosen after it:
 * the sampler prints "ready" on standard error, and at SIGUSR1 reads two
 * CLOCK_MONOTONIC times and a number of steps from WINDOW_FILE. It samples every
 * core between those times, and writes the capture (output.h), in which each
 * tick is stamped with its step.
 *
 * COUNTER is "none", or the cycle counter as a perf event's TYPE:CONFIG:PERIOD.
 * A core that refuses that event is sampled by its timer alone. A guest under
 * the instruction clock has no counter, and gives "icount" instead.
 *
 * "stack" processes get user stacks; "task" processes are only told apart from
 * the rest. SIGINT ends the window early. Exits 3 when the kernel refuses BPF or
 * perf events. All that it holds in the kernel hangs on its file descriptors, so
 * exiting is the one clean-up path.
 *
 * calls.c has its other job, which is to count system calls.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"
#include "output.h"
#include "process.h"

#define EXIT_REFUSED 3
#define NS_PER_SECOND 1000000000ull
#define CLOSING_PERIODS 4 /* for the cycle counter to take the samples left to it */

__asm__(".pushsection .rodata\n.balign 8\n"
	".globl bpf_object_start, bpf_object_end\n"
	"bpf_object_start: .incbin \"sampler.bpf.o\"\n"
	"bpf_object_end:\n.popsection");
extern const char bpf_object_start[], bpf_object_end[];

struct ring {
	int fd;
	struct perf_event_mmap_page *page;
	size_t bytes;
};

struct core {
	uint32_t number;
	struct ring samples; /* written by perf, for the processes under test */
	struct ring ticks;   /* written by the BPF program, for all other tasks */
	int counter_fd;      /* -1 without a cycle counter; it writes to `samples` too */
	uint64_t received;
};

static struct {
	uint64_t start_ns, end_ns;
	uint32_t steps;
} window;

static struct {
	uint32_t type;
	uint64_t config, period; /* the period is 0 if there is to be no counter */
} counter;

static struct settings settings;
static struct wanted {
	struct target_name name;
	pid_t pid;
	struct process *process; /* if its user stack is wanted */
} *wanted;
static uint32_t wanted_count;
static struct core *cores;
static int core_count, possible_cores;
static bool counts_instructions;
static volatile sig_atomic_t interrupted;

static uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static void on_interrupt(int signal)
{
	interrupted = signal;
}

static uint32_t place_of(const struct pid_namespace *space)
{
	uint32_t place = 0;

	while (place < settings.namespace_count &&
	       memcmp(&settings.namespaces[place], space, sizeof(*space)))
		place++;
	if (place == MAX_PID_NAMESPACES)
		errx(2, "expected at most %d PID namespaces", MAX_PID_NAMESPACES);
	if (place == settings.namespace_count)
		settings.namespaces[settings.namespace_count++] = *space;
	return place;
}

static void add_target(const char *argument)
{
	const char *pid = strchr(argument, ':');
	struct wanted *new = &wanted[wanted_count];
	struct pid_namespace space;

	if (!pid)
		errx(2, "expected stack:PID or task:PID");
	new->pid = atoi(pid + 1);
	new->name.pid = process_identify(new->pid, &space);
	new->name.namespace = place_of(&space);
	if (!strncmp(argument, "stack:", 6)) {
		if (!(new->process = calloc(1, sizeof(*new->process))))
			err(1, "calloc");
		new->process->pid = new->pid;
		process_read_layout(new->process, wanted_count);
	}
	wanted_count++;
}

static struct bpf_object *load_program(void)
{
	struct bpf_object *object;
	struct bpf_map *map;

	object = bpf_object__open_mem(bpf_object_start, bpf_object_end - bpf_object_start, NULL);
	if (libbpf_get_error(object))
		errx(1, "libbpf cannot read the BPF object");
	bpf_object__for_each_map(map, object)
		if (strstr(bpf_map__name(map), ".rodata") &&
		    bpf_map__set_initial_value(map, &settings, sizeof(settings)))
			errx(1, "libbpf cannot configure the BPF object");
	map = bpf_object__find_map_by_name(object, "targets");
	bpf_map__set_max_entries(map, wanted_count + 1);
	bpf_program__set_autoload(bpf_object__find_program_by_name(object, "ovpnlab_uneven"),
				  counts_instructions);
	if (bpf_object__load(object))
		err(EXIT_REFUSED, "the kernel refused the BPF program");
	for (uint32_t task = 0; task < wanted_count; task++)
		if (bpf_map_update_elem(bpf_map__fd(map), &wanted[task].name,
					&(struct target){ task, !!wanted[task].process }, BPF_ANY))
			err(EXIT_REFUSED, "the kernel refused a process to sample");
	return object;
}

/* Returns false for a core that is offline. */
static bool open_ring(struct ring *ring, struct perf_event_attr *attr, int core, size_t bytes)
{
	attr->size = sizeof(*attr);
	attr->type = PERF_TYPE_SOFTWARE;
	attr->sample_type |= PERF_SAMPLE_TIME;
	attr->use_clockid = 1;
	attr->clockid = CLOCK_MONOTONIC;
	attr->watermark = 1;
	attr->wakeup_watermark = bytes / 4;
	ring->fd = syscall(SYS_perf_event_open, attr, -1, core, -1, PERF_FLAG_FD_CLOEXEC);
	if (ring->fd < 0 && errno == ENODEV)
		return false;
	if (ring->fd < 0)
		err(EXIT_REFUSED, "the kernel refused a perf event on core %d", core);
	ring->bytes = bytes;
	ring->page = mmap(NULL, bytes + getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED,
			  ring->fd, 0);
	if (ring->page == MAP_FAILED)
		err(EXIT_REFUSED, "the kernel refused a perf ring on core %d", core);
	return true;
}

/* Returns -1 if the core has no such counter, or cannot sample on it. */
static int open_counter(struct perf_event_attr like_timer, int core, int ring_fd, int program)
{
	int fd;

	if (!counter.period)
		return -1;
	like_timer.type = counter.type;
	like_timer.config = counter.config;
	like_timer.sample_period = counter.period;
	fd = syscall(SYS_perf_event_open, &like_timer, -1, core, -1, PERF_FLAG_FD_CLOEXEC);
	if (fd >= 0 && (ioctl(fd, PERF_EVENT_IOC_SET_BPF, program) ||
			ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring_fd))) {
		close(fd);
		return -1;
	}
	return fd;
}

static void attach(struct bpf_object *object, uint64_t period_ns)
{
	const char *on_tick = counts_instructions ? "ovpnlab_uneven" : "ovpnlab_tick";
	int program = bpf_program__fd(bpf_object__find_program_by_name(object, on_tick));
	int on_cycles = bpf_program__fd(bpf_object__find_program_by_name(object, "ovpnlab_cycles"));
	int tick_rings = bpf_object__find_map_fd_by_name(object, "ticks");
	long online = sysconf(_SC_NPROCESSORS_ONLN);
	size_t ring_bytes = 4 << 20;
	struct rlimit files;
	struct perf_event_attr samples = {
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = period_ns,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER |
			       PERF_SAMPLE_STACK_USER,
		.sample_regs_user = REGISTER_MASK,
		.sample_stack_user = STACK_BYTES_MAX,
		.exclude_callchain_user = 1,
		.disabled = 1,
	};
	struct perf_event_attr ticks = {
		.config = PERF_COUNT_SW_BPF_OUTPUT,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_RAW,
	};

	/* The rings share 8 MiB, as long as each still holds 16 samples. */
	while (ring_bytes * online > 8 << 20 && ring_bytes > 16 * STACK_BYTES_MAX)
		ring_bytes /= 2;
	possible_cores = libbpf_num_possible_cpus();
	if (possible_cores < 1 || !(cores = calloc(possible_cores, sizeof(*cores))))
		errx(1, "cannot count the cores");
	/* Each core takes three descriptors, and the usual limit is 1,024. */
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	for (int number = 0; number < possible_cores; number++) {
		struct core *core = &cores[core_count];

		if (!open_ring(&core->samples, &samples, number, ring_bytes) ||
		    !open_ring(&core->ticks, &ticks, number, ring_bytes / 8))
			continue;
		if (bpf_map_update_elem(tick_rings, &number, &core->ticks.fd, BPF_ANY) ||
		    ioctl(core->samples.fd, PERF_EVENT_IOC_SET_BPF, program))
			err(EXIT_REFUSED, "the kernel refused BPF on a perf event");
		core->counter_fd = open_counter(samples, number, core->samples.fd, on_cycles);
		core->number = number;
		core_count++;
	}
	if (!core_count)
		errx(EXIT_REFUSED, "the kernel refused a perf event on every core");
}

/*
 * A sample's words: core and task, the kernel's program counter (0 in user
 * mode), the piece with its callers, then process_user_state() if there is one.
 */
static unsigned begin_sample(struct core *core, uint32_t task, const uint64_t *frames,
			     uint64_t count, uint64_t *words)
{
	output_begin_sample();
	core->received++;
	if (count && frames[0] >= (uint64_t)PERF_CONTEXT_MAX)
		frames++, count--;
	words[0] = (uint64_t)core->number << 32 | task;
	words[1] = count ? frames[0] : 0;
	words[2] = output_piece(frames + 1, count ? count - 1 : 0);
	return 3;
}

static void end_sample(const uint64_t *words, unsigned count, uint64_t at_ns)
{
	uint64_t since = at_ns > window.start_ns ? at_ns - window.start_ns : 0;
	uint64_t step = since * window.steps / (window.end_ns - window.start_ns);

	output_tick(output_piece(words, count), step < window.steps ? step : window.steps - 1);
}

static void on_sample(struct core *core, const uint64_t *field)
{
	uint64_t words[3 + USER_STATE_WORDS];
	pid_t pid = (uint32_t)*field++;
	uint64_t at_ns = *field++;
	uint64_t frame_count = *field++;
	uint32_t task = 0;
	unsigned count;

	while (task < wanted_count && wanted[task].pid != pid)
		task++;
	if (task == wanted_count || !wanted[task].process)
		return;
	count = begin_sample(core, task, field, frame_count, words);
	field += frame_count;
	if (*field++ != PERF_SAMPLE_REGS_ABI_NONE) {
		const uint64_t *stack = field + REGISTER_COUNT + 1;
		uint64_t reserved = stack[-1];
		uint64_t copied = reserved ? stack[reserved / sizeof(*stack)] : 0;

		count += process_user_state(wanted[task].process, field, stack, copied, words + count);
	}
	end_sample(words, count, at_ns);
}

static void on_tick(struct core *core, const uint64_t *field)
{
	uint64_t at_ns = *field++;
	const uint32_t *raw = (const uint32_t *)field;
	struct tick tick;
	uint64_t words[3];

	/* The payload follows its 32-bit length, so it is not aligned. */
	memcpy(&tick, raw + 1, raw[0] < sizeof(tick) ? raw[0] : sizeof(tick));
	begin_sample(core, tick.task, (const uint64_t *)tick.frames, tick.frame_count, words);
	end_sample(words, 3, at_ns);
}

static void drain(struct core *core, struct ring *ring,
		  void (*handle)(struct core *, const uint64_t *))
{
	static uint64_t joined[65536 / sizeof(uint64_t)];
	const char *data = (const char *)ring->page + getpagesize();
	uint64_t head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
	uint64_t tail = ring->page->data_tail;

	while (tail < head) {
		size_t at = tail & (ring->bytes - 1), to_edge = ring->bytes - at;
		const struct perf_event_header *event = (const void *)(data + at);

		if (event->size > to_edge) {
			memcpy(joined, event, to_edge);
			memcpy((char *)joined + to_edge, data, event->size - to_edge);
			event = (const void *)joined;
		}
		if (event->type == PERF_RECORD_SAMPLE)
			handle(core, (const uint64_t *)(event + 1));
		tail += event->size;
	}
	__atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_RELEASE);
}

static void drain_all(void)
{
	for (struct core *core = cores; core < cores + core_count; core++) {
		drain(core, &core->samples, on_sample);
		drain(core, &core->ticks, on_tick);
	}
}

static void drain_until(uint64_t end_ns)
{
	struct pollfd waits[2 * core_count];
	uint64_t now;

	for (int i = 0; i < core_count; i++) {
		waits[2 * i] = (struct pollfd){ cores[i].samples.fd, POLLIN, 0 };
		waits[2 * i + 1] = (struct pollfd){ cores[i].ticks.fd, POLLIN, 0 };
	}
	while (!interrupted && (now = clock_ns(CLOCK_MONOTONIC)) < end_ns) {
		uint64_t left = end_ns - now < NS_PER_SECOND / 2 ? end_ns - now : NS_PER_SECOND / 2;

		ppoll(waits, 2 * core_count, &(struct timespec){ 0, left }, NULL);
		drain_all();
	}
}

static void switch_core(const struct core *core, unsigned long request)
{
	if (ioctl(core->samples.fd, request, 0))
		err(1, "switching core %u", core->number);
	/* If this fails, the counter never overflows and the timer takes every sample. */
	if (core->counter_fd >= 0)
		ioctl(core->counter_fd, request, 0);
}

/*
 * A tick stops its core for some microseconds, and a core that was being fed by
 * that one runs out of work. If its own tick always came just then, it would
 * look more idle than it is. So the timers start spread over one period, in an
 * order that keeps the first cores, which the lab uses, furthest apart.
 */
static uint64_t start_sampling(uint64_t period_ns)
{
	uint64_t next_ns = 0;
	int slots = 1;

	while (slots < core_count)
		slots *= 2;
	for (int slot = 0; slot < slots; slot++) {
		int reversed = 0;

		for (int bit = 1; bit < slots; bit *= 2)
			reversed = 2 * reversed + !!(slot & bit);
		while (clock_ns(CLOCK_MONOTONIC) < next_ns)
			continue; /* a sleep could end at a tick of the kernel's own */
		if (reversed < core_count)
			switch_core(&cores[reversed], PERF_EVENT_IOC_ENABLE);
		next_ns = clock_ns(CLOCK_MONOTONIC) + period_ns / slots;
	}
	return clock_ns(CLOCK_MONOTONIC);
}

static uint64_t stop_sampling(void)
{
	for (struct core *core = cores; core < cores + core_count; core++)
		switch_core(core, PERF_EVENT_IOC_DISABLE);
	return clock_ns(CLOCK_MONOTONIC);
}

static void stop_deferring(struct bpf_object *object)
{
	uint32_t zero = 0, yes = 1;

	if (bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, "closing"), &zero, &yes,
				BPF_ANY))
		err(1, "closing the window");
}

static void write_summary(struct bpf_object *object, uint64_t period_ns, uint64_t window_ns,
			  uint64_t cpu_ns)
{
	struct core_counts counted[possible_cores];
	uint64_t by_counter = 0;
	struct rusage usage;
	uint32_t zero = 0;
	size_t length;
	char *text;
	FILE *json = open_memstream(&text, &length);

	if (!json || bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(object, "counts"),
					 &zero, counted))
		err(1, "reading the tick counts");
	getrusage(RUSAGE_SELF, &usage);
	fprintf(json,
		"{\"period_ns\":%" PRIu64 ",\"window_ns\":%" PRIu64 ",\"sampler_cpu_ns\":%" PRIu64
		",\"sampler_peak_bytes\":%ld,\"lost\":{",
		period_ns, window_ns, cpu_ns, usage.ru_maxrss * 1024);
	for (int i = 0; i < core_count; i++) {
		const struct core_counts *own = &counted[cores[i].number];

		/* The few samples that are still deferred fall after the window. */
		fprintf(json, "%s\"%u\":%" PRIu64, i ? "," : "", cores[i].number,
			(uint64_t)(own->ticks - own->deferred) - cores[i].received);
		by_counter += own->by_counter;
	}
	fprintf(json, "},\"by_counter\":%" PRIu64 "}", by_counter);
	fclose(json);
	output_record(RECORD_SUMMARY, text, length);
}

static void await_window(const char *path)
{
	sigset_t go;
	FILE *file;
	int signal;

	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go, NULL);
	fputs("ready\n", stderr);
	sigwait(&go, &signal);
	if (!(file = fopen(path, "r")) ||
	    fscanf(file, "%" SCNu64 " %" SCNu64 " %" SCNu32, &window.start_ns, &window.end_ns,
		   &window.steps) != 3 ||
	    window.end_ns <= window.start_ns || !window.steps)
		errx(2, "%s does not hold two times and a number of steps", path);
	fclose(file);
}

int main(int argc, char **argv)
{
	uint64_t period_ns, start_ns, end_ns, cpu_ns;
	struct bpf_object *object;

	if (argc > 1 && !strcmp(argv[1], "calls"))
		return calls_main(argc - 2, argv + 2);
	counts_instructions = argc > 2 && !strcmp(argv[2], "icount");
	if (argc < 4 || atoi(argv[1]) < 1 ||
	    (!counts_instructions && strcmp(argv[2], "none") &&
	     sscanf(argv[2], "%" SCNu32 ":%" SCNu64 ":%" SCNu64, &counter.type, &counter.config,
		    &counter.period) != 3))
		errx(2, "usage: sampler HZ COUNTER WINDOW_FILE [stack:PID | task:PID]...");
	period_ns = NS_PER_SECOND / atoi(argv[1]);

	/* Stack bytes must reach no disk: no core dump, and no swap. */
	prctl(PR_SET_DUMPABLE, 0);
	if (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT))
		err(EXIT_REFUSED, "cannot lock the samples in memory");
	sigaction(SIGINT, &(struct sigaction){ .sa_handler = on_interrupt }, NULL);

	if (argc - 4 > MAX_TARGETS || !(wanted = calloc(argc, sizeof(*wanted))))
		errx(2, "expected at most %d processes", MAX_TARGETS);
	for (int i = 4; i < argc; i++)
		add_target(argv[i]);
	object = load_program();
	attach(object, period_ns);
	output_prepare();

	await_window(argv[3]);
	/* Lock-step turns at real-time priority would leave it too little of the guest's one core. */
	if (counts_instructions)
		sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 2 });
	drain_until(window.start_ns - period_ns + period_ns / core_count);
	start_ns = start_sampling(period_ns);
	cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
	drain_until(window.end_ns - CLOSING_PERIODS * period_ns);
	stop_deferring(object);
	drain_until(window.end_ns);
	end_ns = stop_sampling();
	cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns;

	drain_all();
	output_flush();
	write_summary(object, period_ns, end_ns - start_ns, cpu_ns);
	return 0;
}
