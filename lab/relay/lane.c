#include "lane.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ETHERNET_BYTES 14
#define MULTICAST_BIT 1
#define TYPE_IPV4 0x0800
#define TYPE_IPV6 0x86dd
#define IPV4_FRAGMENT_BITS 0x3fff /* "more fragments", and the offset */
#define IPV6_FRAGMENT_HEADER 44

#define HELD_BYTES_MAX (128u << 20)
#define LATE_NS 2000000

struct packet {
	struct packet *next;
	uint64_t due_ns;
	size_t bytes;
	uint8_t frame[];
};

/* From 0 up to 1, by the SplitMix64 generator. */
static double draw(struct lane *lane)
{
	uint64_t bits = lane->random += 0x9e3779b97f4a7c15ull;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
	return ((bits ^ bits >> 31) >> 11) / (double)(1ull << 53);
}

static unsigned big_endian(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

static bool is_fragment(unsigned type, const uint8_t *ip)
{
	return type == TYPE_IPV4 ? big_endian(ip + 6) & IPV4_FRAGMENT_BITS :
				   type == TYPE_IPV6 && ip[6] == IPV6_FRAGMENT_HEADER;
}

static void hold(struct lane *lane, struct packets *packets, const uint8_t *frame, size_t bytes,
		 uint64_t due_ns)
{
	struct packet *packet = NULL;

	if (lane->held_bytes + bytes > HELD_BYTES_MAX || !(packet = malloc(sizeof(*packet) + bytes))) {
		lane->counts.by_relay++;
		return;
	}
	*packet = (struct packet){ NULL, due_ns, bytes };
	memcpy(packet->frame, frame, bytes);
	*(packets->first ? &packets->last->next : &packets->first) = packet;
	packets->last = packet;
	lane->held_bytes += bytes;
}

void lane_accept(struct lane *lane, const uint8_t *frame, size_t bytes, uint64_t now_ns)
{
	const struct wire *wire = &lane->wire;
	uint64_t sent_ns = lane->free_at_ns > now_ns ? lane->free_at_ns : now_ns, due_ns;
	double lost, overtakes, jitter;

	/* The kernel announces itself at random times, which must not use up the seed's draws. */
	if (bytes < ETHERNET_BYTES + 8 || frame[0] & MULTICAST_BIT)
		return;
	/* All three are drawn for every packet, so that its fate depends on its place alone. */
	lost = draw(lane), overtakes = draw(lane), jitter = draw(lane);
	lane->counts.offered++;
	if (wire->drops_fragments && is_fragment(big_endian(frame + 12), frame + ETHERNET_BYTES)) {
		lane->counts.fragments++;
		return;
	}
	sent_ns += bytes * lane->ns_per_byte;
	if (sent_ns - now_ns > lane->queue_ns) {
		lane->counts.by_queue++;
		return;
	}
	lane->free_at_ns = sent_ns;
	lane->sending_ns += bytes * lane->ns_per_byte;

	if (lost < wire->loss) {
		lane->counts.by_chance++;
	} else if (overtakes < wire->reordering) {
		lane->counts.reordered++;
		hold(lane, &lane->overtaking, frame, bytes, sent_ns);
	} else {
		/* On a wire no packet passes the one ahead of it. */
		due_ns = sent_ns + wire->delay_ns - wire->jitter_ns +
			 (uint64_t)(2 * jitter * wire->jitter_ns);
		if (due_ns > lane->last_due_ns)
			lane->last_due_ns = due_ns;
		if (wire->delay_ns)
			lane->counts.delayed++;
		hold(lane, &lane->in_order, frame, bytes, lane->last_due_ns);
	}
}

static uint64_t next_due_ns(const struct packets *packets)
{
	return packets->first ? packets->first->due_ns : NEVER;
}

uint64_t lane_deliver(struct lane *lane, uint64_t now_ns)
{
	for (;;) {
		bool overtakes = next_due_ns(&lane->overtaking) < next_due_ns(&lane->in_order);
		struct packets *packets = overtakes ? &lane->overtaking : &lane->in_order;
		struct packet *packet = packets->first;

		if (next_due_ns(packets) > now_ns)
			return next_due_ns(packets);
		/* This fails only while the other end's device is not up. */
		if (write(lane->to, packet->frame, packet->bytes) > 0)
			lane->counts.delivered++;
		if (now_ns - packet->due_ns > LATE_NS)
			lane->counts.late++;
		packets->first = packet->next;
		lane->held_bytes -= packet->bytes;
		free(packet);
	}
}

void lane_print(const struct lane *lane, FILE *out)
{
	fprintf(out,
		"{\"offered\":%" PRIu64 ",\"delivered\":%" PRIu64 ",\"delayed\":%" PRIu64
		",\"reordered\":%" PRIu64 ",\"late\":%" PRIu64 ",\"dropped_by_queue\":%" PRIu64
		",\"dropped_by_chance\":%" PRIu64 ",\"dropped_fragments\":%" PRIu64
		",\"dropped_by_relay\":%" PRIu64 "}",
		lane->counts.offered, lane->counts.delivered, lane->counts.delayed,
		lane->counts.reordered, lane->counts.late, lane->counts.by_queue,
		lane->counts.by_chance, lane->counts.fragments, lane->counts.by_relay);
}
