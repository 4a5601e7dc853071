/* Preloaded, this makes OpenVPN use sendmmsg, recvmmsg, readv and writev, as patched builds do. */
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG to,
	       socklen_t to_size)
{
	struct iovec part = { (void *)data, size };
	struct mmsghdr one = { { (void *)to.__sockaddr__, to_size, &part, 1 } };

	return sendmmsg(fd, &one, 1, flags) == 1 ? (ssize_t)one.msg_len : -1;
}

ssize_t recvfrom(int fd, void *data, size_t size, int flags, __SOCKADDR_ARG from,
		 socklen_t *from_size)
{
	struct iovec part = { data, size };
	struct mmsghdr one = { { from.__sockaddr__, from_size ? *from_size : 0, &part, 1 } };

	if (recvmmsg(fd, &one, 1, flags, NULL) != 1)
		return -1;
	if (from_size)
		*from_size = one.msg_hdr.msg_namelen;
	return one.msg_len;
}

ssize_t read(int fd, void *data, size_t size)
{
	return readv(fd, &(struct iovec){ data, size }, 1);
}

ssize_t write(int fd, const void *data, size_t size)
{
	return writev(fd, &(struct iovec){ (void *)data, size }, 1);
}
