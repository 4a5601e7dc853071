#include "message.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_FIELD_BYTES (64u << 20)

static bool read_exactly(void *buffer, size_t length)
{
	for (char *at = buffer; length;) {
		ssize_t got = read(STDIN_FILENO, at, length);

		if (got <= 0)
			return false;
		at += got;
		length -= got;
	}
	return true;
}

bool message_read(struct message *message)
{
	uint32_t count;

	while (message->count)
		free(message->field[--message->count]);
	if (!read_exactly(&count, sizeof(count)) || count < 2 || count > MAX_FIELDS)
		return false;
	for (uint32_t i = 0; i < count; i++) {
		uint32_t length;

		if (!read_exactly(&length, sizeof(length)) || length > MAX_FIELD_BYTES ||
		    !(message->field[i] = calloc(1, length + 1)))
			return false;
		message->length[message->count++] = length;
		if (!read_exactly(message->field[i], length))
			return false;
	}
	message->field[count] = NULL;
	return true;
}

static void write_field(const void *data, uint32_t length)
{
	fwrite(&length, sizeof(length), 1, stdout);
	fwrite(data, 1, length, stdout);
}

void message_write(const char *kind, const char *id, const void *body, uint32_t length)
{
	fwrite(&(uint32_t){ 3 }, sizeof(uint32_t), 1, stdout);
	write_field(kind, strlen(kind));
	write_field(id, strlen(id));
	write_field(body, length);
	if (fflush(stdout))
		exit(0);
}
