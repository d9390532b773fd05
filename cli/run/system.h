/* What starting other programs needs from the system. Text is UTF-8, and the caller frees what is
 * not const. */
#ifndef LOWGEMM_CLI_RUN_SYSTEM_H
#define LOWGEMM_CLI_RUN_SYSTEM_H

#include <stdio.h>

#include "os/files.h"

#ifdef _WIN32
#define LLAMA_CPP_PLUG_IN "ggml-lowgemm.dll"
#define LIST_SEPARATOR ";"
int command_main(int count, char **arguments);
void restore_console(void);
#else
#define LLAMA_CPP_PLUG_IN "libggml-lowgemm.so"
#define ONNXRUNTIME_PLUG_IN "liblowgemm_onnxruntime.so"
#define LIST_SEPARATOR ":"
#endif

/* As a shell has them. */
enum { CANNOT_RUN = 126, NOT_FOUND = 127 };

/* ---- Paths ---- */

/* Of this command's file, or NULL. */
char *own_path(void);

/* NULL unless the file exists. */
char *real_path(const char *path);

char *absolute_path(const char *path);

/* Where this user's programs keep their caches. */
char *caches_folder(void);

/* The file that a shell would run, or exits as a shell would. */
char *find_program(const char *name);

/* Calls `visit` for each name in the folder, in order. False if it cannot be read. */
bool list_folder(const char *folder, void (*visit)(const char *name, void *argument),
                 void *argument);

/* It goes when it is closed. */
FILE *temporary_file(void);

bool are_errors_on_a_terminal(void);

/* ---- Variables ---- */

/* NULL removes it. */
void set_variable(const char *name, const char *value);

/* Sets those by which only this system loads the plug-in. Returns GGML_BACKEND_PATH's value. */
const char *set_loading_variables(const char *plug_in);

/* ---- Programs ---- */

/* Runs the program in this command's place, with no shell. `words` is the end of main()'s. */
_Noreturn void become(const char *path, char **words);

/* There is one child at a time. It has no input, and it ends with this command, as do its own. */
void start_child(const char *path, char **words, FILE *output, FILE *errors);

/* Whether it has ended, or does within so many milliseconds. Below 0 there is no limit. */
bool child_ends(int milliseconds);

/* Ends it and its own if they still run. Returns whether it had ended with success. */
bool stop_child(void);

#endif
