#include "options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data.h"
#include "formats.h"
#include "system.h"

typedef struct {
    const char *name;
    const char *commands;
    size_t offset;                  /* of its List in Options, or else of its bool */
    const char *(*name_at)(size_t); /* for a list of names */
    size_t most;                    /* for a list of numbers */
} Option;

static const char *tier_name(size_t index) {
    const Tier *tier = lowgemm_tier_at(index);
    return tier ? lowgemm_tier_info(tier).name : NULL;
}

static const Option known[] = {
    {"--quick", "check bench", offsetof(Options, quick), NULL, 0},
    {"--json", "bench", offsetof(Options, json), NULL, 0},
    {"--cached", "bench", offsetof(Options, cached), NULL, 0},
    {"--isa", "check", offsetof(Options, tiers), tier_name, 0},
    {"--format", "check bench", offsetof(Options, formats), format_name, 0},
    {"--mode", "check bench", offsetof(Options, modes), mode_name, 0},
    {"--dtype", "bench", offsetof(Options, types), float_type_name, 0},
    {"--output", "check", offsetof(Options, outputs), float_type_name, 0},
    {"--m", "bench", offsetof(Options, m), NULL, INT32_MAX},
    {"--n", "bench", offsetof(Options, n), NULL, 1 << 28},
    {"--k", "bench", offsetof(Options, k), NULL, 1 << 24},
    {"--threads", "bench", offsetof(Options, threads), NULL, 1024},
    {"--rounds", "bench", offsetof(Options, rounds), NULL, 1000},
};

/* Whether the `length` characters of `text` spell `word`, in any letter case. */
static bool spells(const char *text, size_t length, const char *word) {
    if (strlen(word) != length) return false;
    for (size_t i = 0; i < length; i++)
        if (tolower((unsigned char)text[i]) != tolower((unsigned char)word[i])) return false;
    return true;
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
        if (spells(argument, strcspn(argument, "="), known[i].name) &&
            strstr(known[i].commands, command))
            return &known[i];
    die("%s has no option \"%s\"; see `lowgemm --help`", command, argument);
}

void parse_options(const char *command, char **arguments, Options *options) {
    for (; *arguments; arguments++) {
        const Option *option = find_option(command, *arguments);
        void *field = (char *)options + option->offset;
        const char *equals = strchr(*arguments, '=');
        if (option->name_at || option->most) {
            const char *value = equals ? equals + 1 : *++arguments;
            if (!value) die("%s needs a value", option->name);
            parse_list(option, value, field);
        } else {
            if (equals) die("%s takes no value", option->name);
            *(bool *)field = true;
        }
    }
    if (options->rounds.count > 1) die("--rounds takes one number");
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
