/*
 * supervisor congestion PID NAME
 *
 * Gives every TCP socket of a process this congestion control. A connection
 * inherits it from the socket that listens. It fails if there is no such socket.
 */
#include <dirent.h>
#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "supervisor.h"

/* Headers older than Linux 5.6 lack these. Every architecture has the same numbers. */
#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

int congestion_main(int argc, char **argv)
{
	struct dirent *entry;
	int process, changed = 0;
	char path[32];
	DIR *folder;

	if (argc != 2)
		errx(2, "usage: congestion PID NAME");
	snprintf(path, sizeof(path), "/proc/%d/fd", atoi(argv[0]));
	if ((process = syscall(SYS_pidfd_open, atoi(argv[0]), 0)) < 0 || !(folder = opendir(path)))
		err(1, "process %s", argv[0]);
	while ((entry = readdir(folder))) {
		int fd, protocol = 0;

		if (entry->d_name[0] == '.' ||
		    (fd = syscall(SYS_pidfd_getfd, process, atoi(entry->d_name), 0)) < 0)
			continue;
		getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){ sizeof(protocol) });
		if (protocol == IPPROTO_TCP) {
			if (setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, argv[1], strlen(argv[1])))
				err(1, "cannot choose %s", argv[1]);
			changed++;
		}
		close(fd);
	}
	if (!changed)
		errx(1, "process %s has no TCP socket", argv[0]);
	return 0;
}
