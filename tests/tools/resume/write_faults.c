// An LD_PRELOAD library that injects a fault into one file system call. FAULT_AT is the one-based
// index of that call among the calls that the fault type in FAULT applies to:
//
//   create   open with O_CREAT, and mkdir: no space
//   full     write: no space, from then on
//   short    write: a short write of half the bytes, then no space for that file
//   halves   write: this and all later calls write half the bytes, without an error
//   sync     fsync: an I/O error
//   rename   rename: an I/O error
//   kill     any of those, and remove: SIGKILL just before it, or halfway through a write
//
// It then prints "FAULT" to standard error. With FAULT_LOG, it logs syncs and renames there.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

static atomic_int call_count;
static atomic_int has_injected;

static int is_fault_type(const char* kind) {
    const char* fault = getenv("FAULT");
    return fault != NULL && strcmp(fault, kind) == 0;
}

static int is_fault_due(const char* kind) {
    if (!is_fault_type(kind) || ++call_count != atoi(getenv("FAULT_AT"))) return 0;
    fputs("FAULT\n", stderr);
    has_injected = 1;
    return 1;
}

static int inject_error(const char* kind, int error_number) {
    if (is_fault_due("kill")) raise(SIGKILL);
    if (!is_fault_due(kind)) return 0;
    errno = error_number;
    return 1;
}

int open(const char* path, int flags, ...) {
    if ((flags & O_CREAT) == 0) return REAL(open)(path, flags);
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);
    return inject_error("create", ENOSPC) ? -1 : REAL(open)(path, flags, mode);
}

int mkdir(const char* path, mode_t mode) {
    return inject_error("create", ENOSPC) ? -1 : REAL(mkdir)(path, mode);
}

ssize_t write(int file, const void* bytes, size_t count) {
    static int full_file = -1;
    struct stat status;
    if (file <= STDERR_FILENO || fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
        return REAL(write)(file, bytes, count);
    }
    if (is_fault_due("kill")) {
        REAL(write)(file, bytes, count / 2);
        raise(SIGKILL);
    }
    if (is_fault_due("short")) {
        full_file = file;
        if (count > 1) return REAL(write)(file, bytes, count / 2);
    }
    if (is_fault_due("full") || (has_injected && is_fault_type("full")) || full_file == file) {
        full_file = -1;
        errno = ENOSPC;
        return -1;
    }
    const int is_halved = is_fault_due("halves") || (has_injected && is_fault_type("halves"));
    return REAL(write)(file, bytes, is_halved ? (count + 1) / 2 : count);
}

int fsync(int file) {
    if (getenv("FAULT_LOG") != NULL) {
        char link[64];
        char path[4096] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", file);
        if (readlink(link, path, sizeof path - 1) > 0) fprintf(stderr, "SYNC %s\n", path);
    }
    return inject_error("sync", EIO) ? -1 : REAL(fsync)(file);
}

int rename(const char* from, const char* to) {
    if (getenv("FAULT_LOG") != NULL) fprintf(stderr, "RENAME %s %s\n", from, to);
    return inject_error("rename", EIO) ? -1 : REAL(rename)(from, to);
}

int remove(const char* path) {
    if (is_fault_due("kill")) raise(SIGKILL);
    return REAL(remove)(path);
}
