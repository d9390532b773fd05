#include "os/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/launch.h"
#include "os/messages.h"

/* The test may need a lock that another thread held when the process was copied. */
enum { MOST_SECONDS = 20 };

/* A crash must not reach the host's handlers, its terminal, a debugger or a core file. */
static void cut_ties(void) {
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    alarm(MOST_SECONDS);
    prctl(PR_SET_DUMPABLE, 0);
    const int nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    setenv("GGML_NO_BACKTRACE", "1", 1);
}

/* The verdict comes through a pipe, since the host may be reaping its children. */
static const char *try_in_child(const char *(*test)(void)) {
    static char verdict[MESSAGE_BYTES];
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return "no child process could be started to test it";
    const pid_t child = fork();
    if (child == 0) {
        const int out = fcntl(ends[1], F_DUPFD, STDERR_FILENO + 1);
        cut_ties();
        const char *reason = test();
        if (reason) strncpy(verdict, reason, sizeof verdict - 1);
        _exit(write(out, verdict, reason ? strlen(verdict) + 1 : 1) < 0);
    }
    close(ends[1]);
    ssize_t got;
    while ((got = read(ends[0], verdict, sizeof verdict)) < 0 && errno == EINTR) {
    }
    close(ends[0]);
    if (child < 0) return "no child process could be started to test it";
    while (waitpid(child, NULL, 0) < 0 && errno == EINTR) {
    }
    if (got <= 0) return "a test of the host's layout crashed or hung, in a child process";
    return *verdict ? verdict : NULL;
}

Trial *child_trial(const char **advice) {
    *advice = "`lowgemm run -- PROGRAM` tests it in a child process, and uses it if it passes";
    return getenv(RUN_VARIABLE) ? try_in_child : NULL;
}
