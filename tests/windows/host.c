/* A program that uses Windows builds of llama.cpp and whisper.cpp as a binding would, from the
 * current folder. It has no header of theirs: Windows passes large structs by their address.
 *
 *     host llama MODEL TEXT             prints the 12 likeliest tokens that follow
 *     host time MODEL                   prints the tokens a second of a prompt of 512
 *     host whisper MODEL SAMPLES DLL    prints what is said in a file of floats
 *     host echo STATUS WORD...          prints its line, and each word in UTF-8
 *     host wait                         prints what signal it gets
 *
 * With ENABLE=DLL it calls lowgemm_enable(), and else has ggml load its backends. With UNKNOWN=1 it
 * poses as another version of ggml. With HOLD=1 it keeps its model until its input ends. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <windows.h>

#include <psapi.h>

typedef struct {
    _Alignas(16) char bytes[1024];
} Struct;

typedef void (*Function)(void);

static void require(int condition, const char *step) {
    if (condition) return;
    fprintf(stderr, "host: could not %s\n", step);
    exit(3);
}

static Function find(const char *name) {
    HMODULE modules[256];
    DWORD bytes = 0;
    EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &bytes);
    Function found = NULL;
    for (size_t i = 0; !found && i < bytes / sizeof(HMODULE); i++)
        found = (Function)GetProcAddress(modules[i], name);
    require(found != NULL, name);
    return found;
}

#define CALL(result, name, ...) ((result(*)())find(#name))(__VA_ARGS__)

static const char *utf8(const wchar_t *text) {
    static char bytes[4096];
    WideCharToMultiByte(CP_UTF8, 0, text, -1, bytes, sizeof bytes, NULL, NULL);
    return bytes;
}

static void say_nothing(void) {}

static void load(const wchar_t *library, const char *log_setter) {
    require(LoadLibraryW(library) != NULL, "load the library");
    ((void (*)(Function, void *))find(log_setter))(say_nothing, NULL);
    if (getenv("UNKNOWN")) *CALL(int *, ggml_backend_cpu_reg, NULL) = 77;
    const wchar_t *plug_in = _wgetenv(L"ENABLE");
    if (plug_in && *plug_in && LoadLibraryW(plug_in))
        printf("on: %d\n", CALL(int, lowgemm_enable, NULL));
    if (!plug_in) CALL(void, ggml_backend_load_all, NULL);
}

static void *open_llama(const wchar_t *path, void **model) {
    Struct options;
    load(L"llama.dll", "llama_log_set");
    CALL(void, llama_backend_init, NULL);
    CALL(void *, llama_model_default_params, &options);
    *model = CALL(void *, llama_model_load_from_file, utf8(path), &options);
    require(*model != NULL, "load the model");
    CALL(void *, llama_context_default_params, &options);
    void *context = CALL(void *, llama_init_from_model, *model, &options);
    CALL(void, llama_set_n_threads, context, 2, 2);
    return context;
}

static const float *decode(void *context, int *tokens, int count) {
    Struct batch;
    CALL(void *, llama_batch_get_one, &batch, tokens, count);
    require(CALL(int, llama_decode, context, &batch) == 0, "decode");
    return CALL(float *, llama_get_logits_ith, context, -1);
}

static void continue_text(wchar_t **words) {
    void *model, *context = open_llama(words[0], &model);
    const void *vocabulary = CALL(void *, llama_model_get_vocab, model);
    const char *text = utf8(words[1]);
    int tokens[256];
    int count = CALL(int, llama_tokenize, vocabulary, text, (int)strlen(text), tokens, 256, 0, 0);
    for (int i = 0; i < 12; i++, count = 1) {
        const float *logits = decode(context, tokens, count);
        *tokens = 0;
        for (int t = CALL(int, llama_vocab_n_tokens, vocabulary); t-- > 0;)
            if (logits[t] > logits[*tokens]) *tokens = t;
        char piece[64];
        printf("%.*s", CALL(int, llama_token_to_piece, vocabulary, *tokens, piece, 64, 0, 0),
               piece);
    }
    putchar('\n');
    fflush(stdout);
    if (getenv("HOLD")) getchar();
    CALL(void, llama_free, context);
    CALL(void, llama_model_free, model);
}

static void time_prompt(wchar_t **words) {
    void *model, *context = open_llama(words[0], &model);
    int tokens[512];
    for (int i = 0; i < 512; i++) tokens[i] = i;
    double best = 1e9;
    for (int round = 0; round < 4; round++) {
        CALL(void, llama_memory_clear, CALL(void *, llama_get_memory, context), 0);
        const clock_t start = clock();
        decode(context, tokens, 512);
        const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
        if (seconds < best) best = seconds;
    }
    printf("%.1f\n", 512 / best);
}

static void transcribe(wchar_t **words) {
    static float samples[30 * 16000];
    FILE *file = _wfopen(words[1], L"rb");
    require(file != NULL, "read the samples");
    const int count = (int)fread(samples, sizeof *samples, sizeof samples / sizeof *samples, file);
    fclose(file);
    Struct options;
    load(words[2], "whisper_log_set");
    CALL(void *, whisper_context_default_params, &options);
    void *context = CALL(void *, whisper_init_from_file_with_params, utf8(words[0]), &options);
    require(context != NULL, "load the model");
    CALL(void *, whisper_full_default_params, &options, 0);
    require(CALL(int, whisper_full, context, &options, samples, count) == 0, "transcribe");
    for (int i = 0; i < CALL(int, whisper_full_n_segments, context); i++)
        puts(CALL(char *, whisper_full_get_segment_text, context, i));
    CALL(void, whisper_free, context);
}

static BOOL WINAPI end_slowly(DWORD event) {
    Sleep(300);
    printf("event %lu\n", event);
    exit(5);
}

int wmain(int count, wchar_t **words) {
    require(count > 1, "read the arguments");
    if (!wcscmp(words[1], L"llama")) continue_text(words + 2);
    if (!wcscmp(words[1], L"time")) time_prompt(words + 2);
    if (!wcscmp(words[1], L"whisper")) transcribe(words + 2);
    if (!wcscmp(words[1], L"wait")) {
        SetConsoleCtrlHandler(end_slowly, TRUE);
        puts("ready");
        fflush(stdout);
        Sleep(60000);
    }
    if (wcscmp(words[1], L"echo") != 0) return 0;
    puts(utf8(GetCommandLineW()));
    for (int i = 3; i < count; i++) printf("[%s]", utf8(words[i]));
    return (int)wcstoul(words[2], NULL, 0);
}
