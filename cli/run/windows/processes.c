#include <io.h>

#include "os/windows/wide.h"
#include "run/text.h"

static _Noreturn void cannot_run(const char *name, const char *reason, int status) {
    fprintf(stderr, "lowgemm: cannot run \"%s\": %s\n", name, reason);
    exit(status);
}

static char *search_for(const char *name, const char *ending) {
    char *file = joined(name, ending, "");
    Wide path;
    const DWORD length = SearchPathW(NULL, wide(file).text, NULL, PATH_BYTES, path.text, NULL);
    free(file);
    const bool is_file = length && length < PATH_BYTES &&
                         !(GetFileAttributesW(path.text) & FILE_ATTRIBUTE_DIRECTORY);
    return is_file ? narrow_copy(path.text) : NULL;
}

/* Windows would hand a batch file to cmd, which takes commands out of arguments. */
char *find_program(const char *name) {
    static const char *const endings[] = {".exe", "", ".bat", ".cmd"};
    char *path = NULL;
    for (size_t i = 0; !path && i < COUNT(endings); i++) path = search_for(name, endings[i]);
    if (!path) cannot_run(name, "there is no such program", NOT_FOUND);
    const char *ending = strrchr(file_name(path), '.');
    if (ending && (is_same_name(ending, ".bat") || is_same_name(ending, ".cmd")))
        cannot_run(name, "a batch file needs a shell, so put `cmd /c` before it", CANNOT_RUN);
    return path;
}

/* ---- Command lines ---- */

/* By the rules that gave main() its words: a quote counts after an even number of backslashes. */
static const wchar_t *next_word(const wchar_t *at) {
    bool is_quoted = false, is_escaped = false;
    for (; *at && (is_quoted || !wcschr(L" \t", *at)); at++) {
        if (*at == '"' && !is_escaped) is_quoted = !is_quoted;
        is_escaped = *at == '\\' && !is_escaped;
    }
    return at + wcsspn(at, L" \t");
}

/* Programs split their lines in their own ways, so the end of ours goes on as it was typed. */
static wchar_t *line_as_typed(char **words) {
    int own_words = __argc;
    for (; *words; words++) own_words--;
    const wchar_t *line = GetCommandLineW();
    while (own_words-- > 0) line = next_word(line);
    return _wcsdup(line);
}

static char *add_quoted(char *to, const char *word) {
    const bool needs_quotes = !*word || strpbrk(word, " \t\n\"");
    if (needs_quotes) *to++ = '"';
    for (size_t backslashes = 0;; word++) {
        if (*word == '"' || (!*word && needs_quotes))
            for (size_t i = 0; i < backslashes + (*word == '"'); i++) *to++ = '\\';
        if (!*word) break;
        backslashes = *word == '\\' ? backslashes + 1 : 0;
        *to++ = *word;
    }
    if (needs_quotes) *to++ = '"';
    return to;
}

static wchar_t *line_of(char **words) {
    size_t bytes = 1;
    for (char **word = words; *word; word++) bytes += 2 * strlen(*word) + sizeof "\"\"";
    char *line = allocate(bytes, 1), *end = line;
    for (; *words; words++) {
        end = add_quoted(end, *words);
        if (words[1]) *end++ = ' ';
    }
    wchar_t *result = wide_copy(line);
    free(line);
    return result;
}

/* ---- The child, in a job that ends when our handle to that does ---- */

static HANDLE child, job;

static void set_job_limits(DWORD flags) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                       flags | JOB_OBJECT_LIMIT_BREAKAWAY_OK};
    SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
}

static void start(const char *path, wchar_t *line, HANDLE input, HANDLE output, HANDLE errors) {
    STARTUPINFOW startup = {.cb = sizeof startup,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdInput = input,
                            .hStdOutput = output,
                            .hStdError = errors};
    HANDLE streams[] = {input, output, errors};
    for (size_t i = 0; i < COUNT(streams); i++)
        SetHandleInformation(streams[i], HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    PROCESS_INFORMATION started;
    fflush(NULL);
    if (!CreateProcessW(wide(path).text, line, NULL, NULL, TRUE, CREATE_SUSPENDED, NULL, NULL,
                        &startup, &started))
        cannot_run(path, last_error(), CANNOT_RUN);
    free(line);
    child = started.hProcess;
    job = CreateJobObjectW(NULL, NULL);
    set_job_limits(JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE);
    AssignProcessToJobObject(job, child);
    ResumeThread(started.hThread);
    CloseHandle(started.hThread);
}

static DWORD status_of_child(void) {
    DWORD status = CANNOT_RUN;
    GetExitCodeProcess(child, &status);
    return status;
}

/* The console tells the child too. When it closes, returning would end us, and so the child. */
static BOOL WINAPI leave_to_child(DWORD event) {
    if (event != CTRL_C_EVENT && event != CTRL_BREAK_EVENT) child_ends(-1);
    return TRUE;
}

/* Only the program can load the plug-in, which then sets this event. */
static HANDLE event_of_loading(void) {
    char name[64];
    snprintf(name, sizeof name, "lowgemm-run-%lu", GetCurrentProcessId());
    set_variable(RUN_VARIABLE, name);
    return CreateEventW(NULL, TRUE, FALSE, wide(name).text);
}

void become(const char *path, char **words) {
    const bool is_offered = strstr(variable("GGML_BACKEND_PATH"), LLAMA_CPP_PLUG_IN);
    HANDLE loaded = event_of_loading();
    restore_console();
    SetConsoleCtrlHandler(leave_to_child, TRUE);
    start(path, line_as_typed(words), GetStdHandle(STD_INPUT_HANDLE),
          GetStdHandle(STD_OUTPUT_HANDLE), GetStdHandle(STD_ERROR_HANDLE));
    child_ends(-1);
    set_job_limits(0); /* what it has started may stay */
    if (is_offered && WaitForSingleObject(loaded, 0) != WAIT_OBJECT_0 && log_level() > LOG_NOTHING)
        fputs("lowgemm: the program did not load the plug-in. One that ignores GGML_BACKEND_PATH "
              "must call lowgemm_enable()\n",
              stderr);
    exit((int)status_of_child());
}

static HANDLE handle_of(FILE *file) {
    return (HANDLE)_get_osfhandle(_fileno(file)); // NOLINT(performance-no-int-to-ptr)
}

void start_child(const char *path, char **words, FILE *output, FILE *errors) {
    File nothing = open_to_read("NUL");
    start(path, line_of(words), nothing, handle_of(output), handle_of(errors));
    close_file(nothing);
}

bool child_ends(int milliseconds) {
    return WaitForSingleObject(child, milliseconds < 0 ? INFINITE : (DWORD)milliseconds) ==
           WAIT_OBJECT_0;
}

bool stop_child(void) {
    const bool has_succeeded = status_of_child() == 0;
    TerminateJobObject(job, 1);
    TerminateProcess(child, 1);
    child_ends(-1);
    CloseHandle(job);
    CloseHandle(child);
    return has_succeeded;
}
