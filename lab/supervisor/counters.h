/* The counters of a process and of a core, as text that lab/machines/counters.py reads. */
#ifndef COUNTERS_H
#define COUNTERS_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

/* These print nothing for a process that is gone. */
void print_cpu_time(FILE *out, pid_t pid);
void print_state(FILE *out, pid_t pid);
void print_sockets(FILE *out, pid_t pid, bool each);

void print_device(FILE *out, pid_t pid, const char *name);
void print_cores(FILE *out, const char *list);
void print_number(FILE *out, const char *path);
void print_file(FILE *out, const char *path);

#endif
