/* The lab's one program on a measured machine. Each job is a subcommand. */
#ifndef SUPERVISOR_H
#define SUPERVISOR_H

#include <stdint.h>

#define NS_PER_SECOND 1000000000ull

int serve_main(int argc, char **argv);
int watch_main(int argc, char **argv);
int echo_main(int argc, char **argv);
int control_main(int argc, char **argv);
int logins_main(int argc, char **argv);
int hook_main(int argc, char **argv);
int steer_main(int argc, char **argv);
int strays_main(int argc, char **argv);
int congestion_main(int argc, char **argv);
int trickle_main(int argc, char **argv);

uint64_t monotonic_ns(void);
void sleep_until(uint64_t ns);

#endif
