/* `lowgemm run` */
#include <stdio.h>
#include <string.h>

#include "options/options.h"
#include "os/launch.h"
#include "run/programs.h"

static const char *reason_not_to_offer(const char *path, char *const *arguments) {
    if (arguments[1] && !strcmp(arguments[1], "run") && is_ollama(path))
        return "`ollama run` only talks to the server, and it is the server that needs the "
               "plug-in: "
               "start that with `lowgemm run -- ollama serve`";
    if (is_static_build(path)) return "stepping aside: " STATIC_BUILD_REASON;
    return NULL;
}

int run_program(Options *options) {
    const char *path = find_program(*options->program);
    const char *reason = reason_not_to_offer(path, options->program);
    if (options->use_cache) offer_cache(options->folder);
    if (!reason)
        offer_plug_in();
    else if (log_level() > LOG_NOTHING)
        fprintf(stderr, "lowgemm: %s\n", reason);
    become(path, options->program);
}
