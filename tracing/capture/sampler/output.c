/* Holds samples in a fixed amount of memory, and writes them when that is full. */
#include "output.h"

#include <err.h>
#include <stdio.h>
#include <string.h>

#define ARENA_WORDS (14u << 17) /* 14 MiB */
#define SLOTS (1u << 19)
#define SAMPLE_WORDS_MAX (1u << 15)
#define SAMPLE_PIECES_MAX 256

struct slot {
	uint32_t start; /* of the piece's words in the arena; 0 when free */
	uint32_t place;
};

static uint64_t arena[ARENA_WORDS];
static struct slot slots[SLOTS];
static uint32_t used, pieces;

void output_record(enum record_kind kind, const void *data, size_t length)
{
	uint32_t head[2] = { kind, length };

	if (fwrite(head, sizeof(head), 1, stdout) != 1 ||
	    fwrite(data, 1, length, stdout) != length || fflush(stdout))
		err(1, "writing the capture");
}

void output_flush(void)
{
	if (used)
		output_record(RECORD_BATCH, arena, used * sizeof(arena[0]));
	used = pieces = 0;
	memset(slots, 0, sizeof(slots));
}

void output_begin_sample(void)
{
	if (used + SAMPLE_WORDS_MAX > ARENA_WORDS || pieces + SAMPLE_PIECES_MAX > SLOTS / 4 * 3)
		output_flush();
}

uint32_t output_piece(const uint64_t *words, uint32_t count, uint32_t ticks)
{
	size_t bytes = count * sizeof(words[0]);
	uint64_t hash = count;
	struct slot *slot;

	for (uint32_t i = 0; i < count; i++) {
		hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15ull;
		hash ^= hash >> 32;
	}
	for (; (slot = &slots[hash % SLOTS])->start; hash++) {
		uint64_t *head = &arena[slot->start - 1];

		/* A sample and a part of one may hold the same words; keep them apart. */
		if (*head >> 32 == count && !(uint32_t)*head == !ticks &&
		    !memcmp(head + 1, words, bytes)) {
			*head += ticks;
			return slot->place;
		}
	}
	arena[used++] = (uint64_t)count << 32 | ticks;
	*slot = (struct slot){ used, pieces++ };
	memcpy(&arena[used], words, bytes);
	used += count;
	return slot->place;
}
