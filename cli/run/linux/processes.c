#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/threads.h"
#include "run/text.h"

static _Noreturn void cannot_run(const char *name, int error) {
    fprintf(stderr, "lowgemm: cannot run \"%s\": %s\n", name, strerror(error));
    exit(error == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

char *find_program(const char *name) {
    if (strchr(name, '/')) return copy_text(name);
    const char *search = getenv("PATH");
    char *folders = copy_text(search ? search : "/bin:/usr/bin"), *rest = folders, *found = NULL;
    int error = ENOENT;
    for (const char *folder; !found && (folder = strsep(&rest, ":"));) {
        char *path = joined(*folder ? folder : ".", "/", name);
        struct stat file;
        const bool exists = !stat(path, &file) && S_ISREG(file.st_mode);
        if (exists) error = EACCES;
        if (exists && !access(path, X_OK))
            found = path;
        else
            free(path);
    }
    free(folders);
    if (!found) cannot_run(name, error);
    return found;
}

/* With OMP_PROC_BIND, our OpenMP runtime ties this thread to one core before main() starts, and the
 * next program would inherit that. This runs earlier still. */
static cpu_set_t first_cpus[8];

static void note_cpus(void) {
    sched_getaffinity(0, sizeof first_cpus, first_cpus);
}

__attribute__((section(".preinit_array"), used)) static void (*before_libraries)(void) = note_cpus;

void become(const char *path, char **words) {
    if (CPU_COUNT_S(sizeof first_cpus, first_cpus))
        sched_setaffinity(0, sizeof first_cpus, first_cpus);
    execv(path, words);
    cannot_run(*words, errno);
}

/* ---- The child, which leads a process group ---- */

enum { MILLISECONDS_TO_STOP = 10000, MILLISECONDS_A_POLL = 10 };

static volatile sig_atomic_t child;

static void kill_group(void) {
    if (child) kill(-child, SIGKILL);
}

static void end_with_child(int number) {
    kill_group();
    signal(number, SIG_DFL);
    raise(number);
}

static void tie_to_this_process(void) {
    static bool is_tied;
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    if (is_tied) return;
    is_tied = !atexit(kill_group);
    signal(SIGCHLD, SIG_DFL);
    for (size_t i = 0; i < COUNT(endings); i++)
        if (signal(endings[i], end_with_child) == SIG_IGN) signal(endings[i], SIG_IGN);
}

void start_child(const char *path, char **words, FILE *output, FILE *errors) {
    tie_to_this_process();
    fflush(NULL);
    const pid_t started = fork();
    if (started < 0) die("could not start a process: %s", last_error());
    setpgid(started, started);
    child = started;
    if (started) return;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(fileno(output), STDOUT_FILENO);
    dup2(fileno(errors), STDERR_FILENO);
    become(path, words);
}

/* It is not reaped yet, so its number cannot go to another process. */
bool child_ends(int milliseconds) {
    for (int left = milliseconds;; left -= MILLISECONDS_A_POLL) {
        siginfo_t ending = {0};
        waitid(P_PID, child, &ending, WEXITED | WNOWAIT | (milliseconds < 0 ? 0 : WNOHANG));
        if (ending.si_pid || left <= 0) return ending.si_pid != 0;
        sleep_milliseconds(MILLISECONDS_A_POLL);
    }
}

bool stop_child(void) {
    const pid_t stopped = child;
    kill(stopped, SIGTERM);
    child_ends(MILLISECONDS_TO_STOP);
    kill_group();
    child = 0;
    int status = 0;
    return waitpid(stopped, &status, 0) == stopped && WIFEXITED(status) && !WEXITSTATUS(status);
}
