#include "os/messages.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/basics.h"
#include "os/launch.h"

static void print(const char *format, va_list arguments) {
    char text[MESSAGE_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "lowgemm: %s\n", text);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (log_level() > LOG_NOTHING) print(format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
}

void set_remark(Remark *remark, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(remark->text, sizeof remark->text, format, arguments);
    va_end(arguments);
}

bool is_unheard(void) {
    struct stat errors, nowhere;
    return !fstat(STDERR_FILENO, &errors) && !stat("/dev/null", &nowhere) &&
           S_ISCHR(errors.st_mode) && errors.st_rdev == nowhere.st_rdev;
}

void give_up(const char *reason) {
    complain("%s", reason);
    abort();
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(most(count, 1), size);
    if (!memory) give_up("there is no memory left");
    return memory;
}

void *allocate_unset(size_t count, size_t size) {
    void *memory = malloc(most(count, 1) * size);
    if (!memory) give_up("there is no memory left");
    return memory;
}
