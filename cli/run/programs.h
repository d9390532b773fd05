/* Starts other programs, with or without the llama.cpp plug-in. Linux only. */
#ifndef LOWGEMM_CLI_PROGRAMS_H
#define LOWGEMM_CLI_PROGRAMS_H

#define LLAMA_CPP_PLUG_IN "libggml-lowgemm.so"
#define ONNXRUNTIME_PLUG_IN "liblowgemm_onnxruntime.so"

/* The path of a file that came with this command, or NULL. The caller frees it. */
char *find_plug_in(const char *name);

/* The file that a shell would run, or exits as a shell would. The caller frees it. */
char *find_program(const char *name);

/* Sets the variables by which this process's programs, and theirs, load the plug-in. */
void offer_plug_in(void);

/* The cache's folder as an absolute path: the one given, or LOWGEMM_CACHE, or the user's usual one.
 * The caller frees it. */
char *find_cache(const char *given);

/* Has those programs keep their packed weights there. */
void offer_cache(const char *given);

/* Replaces this process. No shell is involved, even for a script that names no interpreter. */
_Noreturn void become(const char *path, char **arguments);

#endif
