// Preloaded, it makes system calls behave as they do on some systems.
//
// $BAD_DISK says how the process's pwrite() number $BAD_WRITE goes wrong: "full" fails that and all
// later ones, "kill" ends the process, and "slow" takes a second.
// With $FRESH_PAGES, mremap() of no bytes gives zeros, as gVisor's does for private memory.
// With $FIXED_TIMES, GGUF files have the same times for good, as they do in an image.
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <string>

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

extern "C" ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
    static int writes;
    const char *number = std::getenv("BAD_WRITE"), *kind = std::getenv("BAD_DISK");
    const int past = number ? ++writes - std::stoi(number) : -1;
    const std::string trouble = kind ? kind : "";
    if (past == 0 && trouble == "kill") std::raise(SIGKILL);
    if (past == 0 && trouble == "slow") sleep(1);
    if (past < 0 || trouble != "full") return syscall(SYS_pwrite64, file, bytes, count, offset);
    errno = ENOSPC;
    return -1;
}

extern "C" void *mremap(void *start, size_t old_bytes, size_t bytes, int flags, ...) noexcept {
    if (!old_bytes && std::getenv("FRESH_PAGES"))
        return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void *>(syscall(SYS_mremap, start, old_bytes, bytes, flags));
}

extern "C" int fstat(int file, struct stat *status) noexcept {
    if (syscall(SYS_fstat, file, status)) return -1;
    char magic[4];
    if (std::getenv("FIXED_TIMES") && pread(file, magic, 4, 0) == 4 && !memcmp(magic, "GGUF", 4))
        status->st_mtim = status->st_ctim = {1, 0};
    return 0;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
