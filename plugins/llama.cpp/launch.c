#include "launch.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

bool is_silenced(void) {
    const char *value = getenv("LOWGEMM_LOG");
    return value && !strcmp(value, "0");
}

static bool holds(const char *bytes, size_t size, const char *text) {
    return memmem(bytes, size, text, strlen(text)) != NULL;
}

/* Symbols may be stripped, but the name of a buffer type stays. Ollama has a ggml inside too, yet
 * computes in a shared one. */
bool is_static_build(const char *path) {
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    const off_t size = lseek(file, 0, SEEK_END);
    char *bytes = size > SELFMAG ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    close(file);
    if (bytes == MAP_FAILED) return false;
    const bool is_static = !memcmp(bytes, ELFMAG, SELFMAG) && holds(bytes, size, "CPU_Mapped") &&
                           !holds(bytes, size, "OLLAMA_");
    munmap(bytes, size);
    return is_static;
}
