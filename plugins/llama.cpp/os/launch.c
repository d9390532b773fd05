#include "os/launch.h"

#include <string.h>

#include "os/files.h"

int log_level(void) {
    const char *value = variable("LOWGEMM_LOG");
    return *value >= '0' && *value <= '9' && !value[1] ? *value - '0' : LOG_LINES;
}

static bool holds(const char *bytes, size_t count, const char *text) {
    const size_t length = strlen(text);
    const char *end = bytes + left_of(count + 1, length);
    for (const char *at = bytes; (at = memchr(at, *text, end - at)); at++)
        if (!memcmp(at, text, length)) return true;
    return false;
}

bool program_holds(const char *path, const char *text) {
    File file = open_to_read(path);
    if (file == NO_FILE) return false;
    const size_t size = facts_of(file).bytes;
    char *bytes = size > 4 ? map_file(file, size) : NULL;
    close_file(file);
    const bool is_program = bytes && (!memcmp(bytes, "\177ELF", 4) || !memcmp(bytes, "MZ", 2));
    const bool found = is_program && holds(bytes, size, text);
    unmap_file(bytes, size);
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
