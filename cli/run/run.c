/* `lowgemm run`. The program takes this process's place, so signals and its status need no relay.
 */
#include <stdio.h>

#include "launch.h"
#include "options/options.h"
#include "run/programs.h"

int run_program(Options *options) {
    const char *path = find_program(*options->program);
    if (options->use_cache) offer_cache(options->folder);
    if (!is_static_build(path))
        offer_plug_in();
    else if (!is_silenced())
        fputs("lowgemm: stepping aside: " STATIC_BUILD_REASON "\n", stderr);
    become(path, options->program);
}
