#include <string.h>

#include "os/origin.h"

void name_first_shard(char *path) {
    static const char first[] = "-00001-of-00000.gguf";
    const size_t length = strlen(path), number = strlen("-00001");
    char *ending = path + length - least(length, strlen(first));
    if (*ending == '-' && strspn(ending + 1, "0123456789") == number - 1 &&
        !strncmp(ending + number, "-of-", strlen("-of-")))
        memcpy(ending, first, number); // NOLINT(bugprone-not-null-terminated-result)
}
