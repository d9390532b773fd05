#include "os/launch.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int log_level(void) {
    const char *value = getenv("LOWGEMM_LOG");
    return value && *value >= '0' && *value <= '9' && !value[1] ? *value - '0' : LOG_LINES;
}

bool program_holds(const char *path, const char *text) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    const off_t size = lseek(file, 0, SEEK_END);
    char *bytes = size > SELFMAG ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    close(file);
    if (bytes == MAP_FAILED) return false;
    const bool found = !memcmp(bytes, ELFMAG, SELFMAG) && memmem(bytes, size, text, strlen(text));
    munmap(bytes, size);
    return found;
}

/* Go keeps its packages' names even in a stripped program. */
bool is_ollama(const char *path) {
    return program_holds(path, "github.com/ollama/ollama/ml/backend/ggml");
}

/* Symbols may be stripped, but the name of a buffer type stays. Ollama has a ggml inside too, yet
 * computes in a shared one. */
bool is_static_build(const char *path) {
    return program_holds(path, "CPU_Mapped") && !program_holds(path, "OLLAMA_");
}
