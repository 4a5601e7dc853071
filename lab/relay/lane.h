/* One direction of a line: a queue in front of a limited rate, and then the wire. */
#ifndef LANE_H
#define LANE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define NEVER UINT64_MAX

struct wire {
	uint64_t delay_ns, jitter_ns;
	double loss, reordering; /* chances, for each packet */
	bool drops_fragments;
};

struct packets {
	struct packet *first, *last;
};

struct lane {
	int from, to; /* tap devices */
	struct wire wire;
	double ns_per_byte; /* 0 for no limit */
	uint64_t queue_ns;
	uint64_t random;

	uint64_t free_at_ns; /* when all that is queued will have been sent */
	uint64_t sending_ns; /* the time that packets took of the rate, since main.c last asked */
	uint64_t last_due_ns;
	struct packets in_order, overtaking;
	size_t held_bytes;

	struct {
		uint64_t offered, delivered, delayed, reordered, late;
		uint64_t by_queue, by_chance, fragments, by_relay;
	} counts;
};

void lane_accept(struct lane *lane, const uint8_t *frame, size_t bytes, uint64_t now_ns);

/* Writes what is due, and returns when the next is. */
uint64_t lane_deliver(struct lane *lane, uint64_t now_ns);

/* As a JSON object, with the keys of `LineCounts` in analysis/formats/line.py. */
void lane_print(const struct lane *lane, FILE *out);

#endif
