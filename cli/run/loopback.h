/* Asks a server of our own on the loopback address, in HTTP and JSON. */
#ifndef LOWGEMM_CLI_LOOPBACK_H
#define LOWGEMM_CLI_LOOPBACK_H

#define LOOPBACK "127.0.0.1"

int free_port(void);

typedef struct {
    int status; /* 0 if nothing answered */
    char *body; /* the caller frees it */
} Reply;

/* A GET without a question, and else a POST. */
Reply ask(int port, const char *path, const char *question);

/* Where the value of the first such key starts, at any depth, or NULL. */
const char *json_value(const char *json, const char *key);

/* The closing quote of the string that starts there, or the text's end. */
const char *json_string_end(const char *string);

#endif
