/*
 * Preloaded into a p2p OpenVPN over UDP, it receives up to 32 datagrams in one
 * system call, and answers poll() itself while some of them are left.
 */
#include <dlfcn.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define BATCH 32

static struct mmsghdr messages[BATCH];
static struct iovec vectors[BATCH];
static struct sockaddr_storage senders[BATCH];
static char buffers[BATCH][2048];
static int link_socket = -1, next, count;

ssize_t recvfrom(int fd, void *out, size_t size, int flags, __SOCKADDR_ARG from, socklen_t *length)
{
	if (next == count) {
		for (int i = 0; i < BATCH; i++) {
			vectors[i] = (struct iovec){ buffers[i], sizeof(buffers[i]) };
			messages[i].msg_hdr = (struct msghdr){ .msg_name = &senders[i],
							       .msg_namelen = sizeof(senders[i]),
							       .msg_iov = &vectors[i],
							       .msg_iovlen = 1 };
		}
		link_socket = fd, next = 0;
		if ((count = recvmmsg(fd, messages, BATCH, flags | MSG_DONTWAIT, NULL)) < 0)
			return count = 0, -1;
	}
	if (messages[next].msg_len < size)
		size = messages[next].msg_len;
	memcpy(out, buffers[next], size);
	memcpy(from.__sockaddr__, &senders[next], *length = messages[next].msg_hdr.msg_namelen);
	next++;
	return size;
}

ssize_t __recvfrom_chk(int fd, void *out, size_t size, size_t room, int flags, __SOCKADDR_ARG from,
		       socklen_t *length)
{
	return recvfrom(fd, out, size < room ? size : room, flags, from, length);
}

int poll(struct pollfd *fds, nfds_t number, int timeout)
{
	static int (*real_poll)(struct pollfd *, nfds_t, int);
	int ready = 0;

	for (nfds_t i = 0; i < number && next < count; i++)
		ready += !!(fds[i].revents = fds[i].fd == link_socket ? fds[i].events & POLLIN : 0);
	if (!real_poll)
		real_poll = dlsym(RTLD_NEXT, "poll");
	return ready ? ready : real_poll(fds, number, timeout);
}
