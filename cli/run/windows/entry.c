/* Gives the command its arguments in UTF-8, and has the console show that. */
#include "os/windows/wide.h"
#include "run/text.h"

int _dowildcard = 0; /* NOLINT(bugprone-reserved-identifier): or the runtime may expand a * */

static UINT users_code_page;

void restore_console(void) {
    fflush(NULL);
    if (users_code_page) SetConsoleOutputCP(users_code_page);
    users_code_page = 0;
}

int wmain(int count, wchar_t **words) {
    char **arguments = allocate((size_t)count + 1, sizeof *arguments);
    for (int i = 0; i < count; i++) arguments[i] = narrow_copy(words[i]);
    users_code_page = GetConsoleOutputCP();
    if (!atexit(restore_console)) SetConsoleOutputCP(CP_UTF8);
    return command_main(count, arguments);
}
