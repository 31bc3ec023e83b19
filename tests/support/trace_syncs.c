/* Preloaded into the server: appends a line to $SYNC_TRACE for each call that decides what survives a power cut. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void note(const char *call, const char *subject) {
    int trace = open(getenv("SYNC_TRACE"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(trace, "%s %s\n", call, subject);
    close(trace);
}

static void note_file(const char *call, int descriptor) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) > 0) note(call, path);
}

static void note_reply(const void *data, size_t size) {
    if (memmem(data, size, "HTTP/1.1 201", 12) || memmem(data, size, "ok refs/", 8)) note("acknowledge", "-");
}

/* A sync is noted when it has ended, a write and a reply before they begin. */
int fsync(int descriptor) {
    int status = REAL(fsync)(descriptor);
    note_file("sync", descriptor);
    return status;
}

int fdatasync(int descriptor) {
    int status = REAL(fdatasync)(descriptor);
    note_file("sync", descriptor);
    return status;
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset) {
    note_file("write", descriptor);
    return REAL(pwrite64)(descriptor, data, size, offset);
}

int link(const char *from, const char *to) {
    note("link", to);
    return REAL(link)(from, to);
}

ssize_t send(int socket, const void *data, size_t size, int flags) {
    note_reply(data, size);
    return REAL(send)(socket, data, size, flags);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    for (size_t part = 0; part < message->msg_iovlen; part++)
        note_reply(message->msg_iov[part].iov_base, message->msg_iov[part].iov_len);
    return REAL(sendmsg)(socket, message, flags);
}
