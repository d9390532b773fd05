#include "options/options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/data.h"
#include "samples/formats.h"
#include "samples/scene.h"

typedef enum { BOTH, PRODUCTS, ATTENTION, RECURRENT } Topic;

static const char *const SWITCHES[] = {[ATTENTION] = "--attention", [RECURRENT] = "--recurrent"};

typedef struct {
    const char *name;
    const char *commands;
    size_t offset;                  /* of its List in Options, or else of its bool */
    const char *(*name_at)(size_t); /* for a list of names */
    size_t most;                    /* for a list of numbers */
    Topic topic;
    bool single; /* its list takes one item */
} Option;

static const char *tier_name(size_t index) {
    const Tier *tier = lowgemm_tier_at(index);
    return tier ? lowgemm_tier_info(tier).name : NULL;
}

#define AT(field) .offset = offsetof(Options, field)

static const Option known[] = {
    {"--quick", "check bench", AT(quick)},
    {"--json", "bench", AT(json)},
    {"--cached", "bench", AT(cached)},
    {"--compare", "bench", AT(compare)},
    {"--attention", "check bench", AT(attention)},
    {"--recurrent", "check bench", AT(recurrent)},
    {"--isa", "check", AT(tiers), .name_at = tier_name},
    {"--threads", "bench", AT(threads), .most = 1024},
    {"--rounds", "bench", AT(rounds), .most = 1000, .single = true},
    {"--format", "check bench", AT(formats), .name_at = format_name, .topic = PRODUCTS},
    {"--mode", "check bench", AT(modes), .name_at = mode_name, .topic = PRODUCTS},
    {"--dtype", "bench", AT(types), .name_at = float_type_name, .topic = PRODUCTS},
    {"--output", "check", AT(outputs), .name_at = float_type_name, .topic = PRODUCTS},
    {"--m", "bench", AT(m), .most = INT32_MAX, .topic = PRODUCTS},
    {"--n", "bench", AT(n), .most = 1 << 28, .topic = PRODUCTS},
    {"--k", "bench", AT(k), .most = 1 << 24, .topic = PRODUCTS},
    {"--cache", "bench", AT(caches), .name_at = cache_name, .topic = ATTENTION},
    {"--queries", "bench", AT(queries), .most = 1 << 16, .topic = ATTENTION},
    {"--keys", "bench", AT(keys), .most = 1 << 24, .topic = ATTENTION},
    {"--heads", "bench", AT(heads), .most = 1024, .topic = ATTENTION, .single = true},
    {"--kv-heads", "bench", AT(kv_heads), .most = 1024, .topic = ATTENTION, .single = true},
    {"--head-size", "bench", AT(head_size), .most = 1024, .topic = ATTENTION, .single = true},
    {"--tokens", "bench", AT(tokens), .most = 1 << 16, .topic = RECURRENT},
};

/* Whether the `length` characters of `text` spell `word`, in any letter case. */
static bool spells(const char *text, size_t length, const char *word) {
    if (strlen(word) != length) return false;
    for (size_t i = 0; i < length; i++)
        if (tolower((unsigned char)text[i]) != tolower((unsigned char)word[i])) return false;
    return true;
}

static bool is_option(const char *argument, const char *name) {
    return spells(argument, strcspn(argument, "="), name);
}

static size_t parse_number(const Option *option, const char *text, size_t length) {
    unsigned long long number = strtoull(text, NULL, 10);
    if (strspn(text, "0123456789") != length || number < 1 || number > option->most)
        die("%s takes numbers from 1 to %zu, not \"%.*s\"", option->name, option->most, (int)length,
            text);
    return (size_t)number;
}

static size_t parse_name(const Option *option, const char *text, size_t length) {
    char names[256] = "";
    for (size_t i = 0; option->name_at(i); i++) {
        if (spells(text, length, option->name_at(i))) return i;
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", option->name_at(i));
    }
    die("%s takes %s, not \"%.*s\"", option->name,
        option->name_at == format_name ? "the names that `lowgemm info` lists" : names, (int)length,
        text);
}

static void append(const Option *option, List *list, size_t item) {
    if (list->count && selects(list, item)) return;
    if (list->count == COUNT(list->items)) die("%s has too many values", option->name);
    list->items[list->count++] = item;
}

static void parse_list(const Option *option, const char *text, List *list) {
    do {
        size_t length = strcspn(text, ",");
        if (!option->name_at)
            append(option, list, parse_number(option, text, length));
        else if (spells(text, length, "all"))
            for (size_t i = 0; option->name_at(i); i++) append(option, list, i);
        else
            append(option, list, parse_name(option, text, length));
        text += length;
    } while (*text++);
}

static const Option *find_option(const char *command, const char *argument) {
    for (size_t i = 0; i < COUNT(known); i++)
        if (is_option(argument, known[i].name) && strstr(known[i].commands, command))
            return &known[i];
    die("%s has no option \"%s\"; see `lowgemm help %s`", command, argument, command);
}

static void check_fit(const char *command, const Option *option, const Options *options) {
    const void *field = (const char *)options + option->offset;
    const List *list = option->name_at || option->most ? field : NULL;
    const bool given = list ? list->count > 0 : *(const bool *)field;
    if (given && options->compare && field != &options->compare && field != &options->rounds)
        die("%s does not go with --compare", option->name);
    if (!list) return;
    if (option->single && list->count > 1) die("%s takes one number", option->name);
    const Topic topic = options->attention ? ATTENTION : options->recurrent ? RECURRENT : PRODUCTS;
    if (!list->count || option->topic == BOTH || option->topic == topic) return;
    if (list == &options->modes && topic == ATTENTION && !strcmp(command, "bench")) return;
    if (topic == PRODUCTS) die("%s needs %s", option->name, SWITCHES[option->topic]);
    die("%s does not go with %s", option->name, SWITCHES[topic]);
}

static void check_program(const char *command, const Options *options) {
    const bool wanted = options->compare || !strcmp(command, "run");
    if (wanted && !options->program)
        die("%s needs a program, as in `lowgemm %s -- llama-bench -m model.gguf`",
            options->compare ? "--compare" : command,
            options->compare ? "bench --compare" : command);
    if (options->program && !wanted) die("only `run` and `bench --compare` take a program");
}

/* A word after `run --cache` is its folder if -- comes next, and otherwise the program. */
static bool starts_cache_and_folder(char **arguments) {
    return spells(*arguments, strlen(*arguments), "--cache") && arguments[1] &&
           *arguments[1] != '-' && arguments[2] && !strcmp(arguments[2], "--");
}

char **program_among(const char *command, char **arguments) {
    const bool is_run = !strcmp(command, "run");
    for (; *arguments; arguments++) {
        if (is_run && starts_cache_and_folder(arguments)) return arguments + 2;
        if (!strcmp(*arguments, "--") || (is_run && **arguments != '-')) return arguments;
    }
    return NULL;
}

/* Returns the last argument that it used. */
static char **parse_run_cache(char **arguments, Options *options) {
    const char *equals = strchr(*arguments, '=');
    options->use_cache = true;
    if (equals)
        options->folder = equals + 1;
    else if (starts_cache_and_folder(arguments))
        options->folder = *++arguments;
    if (options->folder && !*options->folder) die("--cache needs a folder's name, or none");
    return arguments;
}

static void parse_cache_command(char **arguments, Options *options) {
    const char *action = *arguments ? *arguments + strspn(*arguments, "-") : "";
    options->clear = spells(action, strlen(action), "clear");
    if (options->clear || spells(action, strlen(action), "list")) arguments++;
    options->folder = *arguments;
    if (*arguments && (!**arguments || **arguments == '-' || arguments[1]))
        die("the command is `lowgemm cache [list|clear] [FOLDER]`");
}

void parse_options(const char *command, char **arguments, Options *options) {
    if (!strcmp(command, "cache")) {
        parse_cache_command(arguments, options);
        return;
    }
    char **program = program_among(command, arguments);
    for (; *arguments && arguments != program; arguments++) {
        if (!strcmp(command, "run") && is_option(*arguments, "--cache")) {
            arguments = parse_run_cache(arguments, options);
            continue;
        }
        if (options->compare && **arguments != '-')
            die("put -- before a program, as in `lowgemm bench --compare -- %s`", *arguments);
        const Option *option = find_option(command, *arguments);
        void *field = (char *)options + option->offset;
        const char *equals = strchr(*arguments, '=');
        if (option->name_at || option->most) {
            const char *value = equals ? equals + 1 : *++arguments;
            if (!value || arguments == program) die("%s needs a value", option->name);
            parse_list(option, value, field);
        } else {
            if (equals) die("%s takes no value", option->name);
            *(bool *)field = true;
        }
    }
    if (program && !strcmp(*program, "--")) program++;
    if (program && *program) options->program = program;
    for (size_t i = 0; i < COUNT(known); i++) check_fit(command, &known[i], options);
    if (options->attention && options->recurrent) die("--recurrent does not go with --attention");
    check_program(command, options);
}

void default_to(Options *options, List *list, const char *text) {
    for (size_t i = 0; i < COUNT(known) && !list->count; i++)
        if ((char *)options + known[i].offset == (char *)list) parse_list(&known[i], text, list);
}

bool selects(const List *list, size_t item) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == item) return true;
    return !list->count;
}
