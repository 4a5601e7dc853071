/*
 * The capture, as it leaves on standard output. tracing/capture/reader.py reads it.
 *
 * A capture is a run of records: u32 kind, u32 length, bytes; little-endian.
 * Samples repeat most of their content, so a batch holds each distinct piece
 * once, and pieces name one another by their place in the batch.
 */
#ifndef OUTPUT_H
#define OUTPUT_H

#include <stddef.h>
#include <stdint.h>

enum record_kind {
	RECORD_MAPS = 1,    /* u32 task, then the executable lines of /proc/PID/maps */
	RECORD_BATCH = 2,   /* pieces: u32 ticks, u32 word count, u64 words */
	RECORD_SUMMARY = 3, /* JSON; the last record */
};

void output_record(enum record_kind kind, const void *data, size_t length);

/* Call before a sample's first piece: a batch never ends inside a sample. */
void output_begin_sample(void);

/* Returns the piece's place in the batch. Only whole samples have ticks. */
uint32_t output_piece(const uint64_t *words, uint32_t count, uint32_t ticks);

void output_flush(void);

#endif
