// Preloaded, it makes the process's pwrite() number $BAD_WRITE go wrong, as $BAD_DISK says: "full"
// fails that and all later ones, "kill" ends the process, and "slow" takes a second.
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>

#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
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
