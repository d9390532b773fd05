#include "os/messages.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/basics.h"
#include "os/launch.h"
#include "os/process.h"

/* An argument may be a variable, which reading the log's level ends. */
static void print(bool always, const char *format, va_list arguments) {
    char text[MESSAGE_BYTES], line[sizeof text + sizeof "lowgemm: \n"];
    vsnprintf(text, sizeof text, format, arguments);
    snprintf(line, sizeof line, "lowgemm: %s\n", text);
    if (always || log_level() > LOG_NOTHING) write_errors(line);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(false, format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(true, format, arguments);
    va_end(arguments);
}

void set_remark(Remark *remark, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(remark->text, sizeof remark->text, format, arguments);
    va_end(arguments);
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
