#include "messages.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"
#include "launch.h"

enum { HOST_LOG_INFO = 2 };

static void print(bool to_host, const char *format, va_list arguments) {
    char text[MESSAGE_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    if (to_host)
        ggml.log_internal(HOST_LOG_INFO, "lowgemm: %s\n", text);
    else
        fprintf(stderr, "lowgemm: %s\n", text);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!is_silenced()) print(false, format, arguments);
    va_end(arguments);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!is_silenced()) print(true, format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print(false, format, arguments);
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
