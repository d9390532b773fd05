#include "run/servers.h"

#include <ctype.h>

#include "run/loopback.h"
#include "run/text.h"

enum { PROMPT_LINES = 24, ANSWER_TOKENS = 64, MILLISECONDS_A_POLL = 100, SECONDS_TO_LISTEN = 600 };
enum { OK = 200, LOADING = 503, LONGEST_NAME = 400 };

typedef struct {
    const char *ready_path, *answer_path;
    const char *question; /* with a model's name, a prompt and a count of tokens to fill in */
    const char *answer_key;
    const char *count_keys[2], *time_keys[2]; /* of the prompt, and of the answer */
    double ticks_a_second;
} Protocol;

static const Protocol LLAMA_SERVER = {
    "/health",
    "/completion",
    "{\"model\": \"%s\", \"prompt\": \"%s\", \"n_predict\": %d, \"temperature\": 0, "
    "\"ignore_eos\": true, \"cache_prompt\": false}",
    "content",
    {"prompt_n", "predicted_n"},
    {"prompt_ms", "predicted_ms"},
    1e3};

static const Protocol OLLAMA = {
    "/api/version",
    "/api/generate",
    "{\"model\": \"%s\", \"prompt\": \"%s\", \"raw\": true, \"stream\": false, \"options\": "
    "{\"num_predict\": %d, \"temperature\": 0, \"repeat_penalty\": 1}}",
    "response",
    {"prompt_eval_count", "eval_count"},
    {"prompt_eval_duration", "eval_duration"},
    1e9};

/* Such a name needs no escapes in JSON. */
static bool is_model_name(const char *name) {
    for (const char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter) && !strchr("._-:/@", *letter)) return false;
    return isalnum((unsigned char)*name) && strlen(name) <= LONGEST_NAME;
}

bool is_served(const char *path, char **words) {
    if (!is_ollama(path)) return strstr(file_name(path), "llama-server");
    if (!words[1] || strcmp(words[1], "run") != 0 || !words[2] || !is_model_name(words[2]) ||
        words[3])
        die("name one of Ollama's models, as in `lowgemm bench --compare -- ollama run MODEL`");
    return true;
}

/* At its start Ollama would delete the unfinished downloads of a server that is already running. */
static void start_ollama(const char *path, char **words, int port, FILE *log) {
    char address[32];
    snprintf(address, sizeof address, LOOPBACK ":%d", port);
    set_variable("OLLAMA_HOST", address);
    set_variable("OLLAMA_NOPRUNE", "1");
    set_variable("OLLAMA_NO_CLOUD", "1");
    start_child(path, (char *[]){*words, "serve", NULL}, log, log);
}

static void start_llama_server(const char *path, char **words, int port, FILE *log) {
    char number[16];
    snprintf(number, sizeof number, "%d", port);
    char *const ours[] = {"--host", LOOPBACK, "--port", number};
    size_t count = 0;
    while (words[count]) count++;
    char **all = allocate(count + COUNT(ours) + 1, sizeof *all);
    memcpy(all, words, count * sizeof *all);
    memcpy(all + count, ours, sizeof ours); /* the later option counts */
    start_child(path, all, log, log);
    free(all);
}

/* Returns NULL, or the failure. A large model may take any time to load. */
static char *wait_until_ready(const Protocol *protocol, int port) {
    const double start = seconds_now();
    while (!child_ends(MILLISECONDS_A_POLL)) {
        const Reply reply = ask(port, protocol->ready_path, NULL);
        if (reply.status && reply.status != OK && reply.status != LOADING) return reply.body;
        free(reply.body);
        if (reply.status == OK) return NULL;
        if (!reply.status && seconds_now() - start > SECONDS_TO_LISTEN)
            return copy_text("it never listened");
    }
    return copy_text("");
}

static double number_at(const char *json, const char *key) {
    const char *value = json_value(json, key);
    return value ? strtod(value, NULL) : 0;
}

static Outcome read_outcome(const Protocol *protocol, Reply reply) {
    static const char *const LABELS[] = {"prompt", "generation"};
    const char *answer = json_value(reply.body, protocol->answer_key);
    if (reply.status != OK || !answer || *answer != '"') return (Outcome){.failure = reply.body};
    Outcome outcome = {.results = allocate(COUNT(LABELS), sizeof(Result)),
                       .count = COUNT(LABELS),
                       .answer = copy_text(answer + 1)};
    outcome.answer[json_string_end(answer) - answer - 1] = '\0';
    for (size_t i = 0; i < COUNT(LABELS); i++) {
        const double seconds =
            number_at(reply.body, protocol->time_keys[i]) / protocol->ticks_a_second;
        const double tokens = number_at(reply.body, protocol->count_keys[i]);
        snprintf(outcome.results[i].label, LABEL_BYTES, "%s of %.0f", LABELS[i], tokens);
        outcome.results[i].speed = tokens / seconds;
        outcome.seconds += seconds;
        if (!(seconds > 0) && !outcome.failure) outcome.failure = copy_text(reply.body);
    }
    free(reply.body);
    return outcome;
}

/* The prompt is a list that any model goes on with, and seldom in doubt. */
static Reply continue_list(const Protocol *protocol, int port, const char *model, int lines,
                           int tokens) {
    static const char *const DAYS[] = {"Mon", "Tues", "Wednes", "Thurs", "Fri", "Satur", "Sun"};
    char prompt[PROMPT_LINES * 40] = "", question[sizeof prompt + LONGEST_NAME + 200];
    for (int line = 0, used = 0; line < lines; line++)
        used += snprintf(prompt + used, sizeof prompt - used, "Day %d of the month is a %sday.\\n",
                         line + 1, DAYS[line % COUNT(DAYS)]);
    snprintf(question, sizeof question, protocol->question, model, lines ? prompt : "Hello",
             tokens);
    return ask(port, protocol->answer_path, question);
}

/* A short question comes first, at which the model is loaded and packed. */
static Outcome put_questions(const Protocol *protocol, int port, const char *model) {
    char *failure = wait_until_ready(protocol, port);
    if (failure) return (Outcome){.failure = failure};
    const Reply first = continue_list(protocol, port, model, 0, 2);
    if (first.status != OK) return (Outcome){.failure = first.body};
    free(first.body);
    return read_outcome(protocol,
                        continue_list(protocol, port, model, PROMPT_LINES, ANSWER_TOKENS));
}

Outcome try_server(const char *path, char **words, FILE *log) {
    const bool ollama = is_ollama(path);
    const int port = free_port();
    (ollama ? start_ollama : start_llama_server)(path, words, port, log);
    const Outcome outcome =
        put_questions(ollama ? &OLLAMA : &LLAMA_SERVER, port, ollama ? words[2] : "");
    stop_child();
    return outcome;
}
