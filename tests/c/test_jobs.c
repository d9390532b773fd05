/* Every operation on any executor. This file also runs under ThreadSanitizer. */
#include "cases.h"
#include "samples/scene.h"

#include <pthread.h>

enum { CROWD = 64, KIB = 1024, USED = 4 };

/* ---- Executors ---- */

static void in_order(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
    for (size_t index = 0; index < count; index++) task(argument, index);
}

static void in_reverse(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
    while (count) task(argument, --count);
}

typedef struct {
    pthread_t thread;
    pthread_barrier_t *start;
    lowgemm_task *task;
    void *argument;
    size_t index;
} Runner;

static void *run_with_the_others(void *argument) {
    const Runner *runner = argument;
    pthread_barrier_wait(runner->start);
    runner->task(runner->argument, runner->index);
    return NULL;
}

static size_t loops; /* that at_once() has run */

static void at_once(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
    Runner runners[CROWD];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, (unsigned)count);
    for (size_t i = 0; i < count; i++) {
        runners[i] = (Runner){.start = &start, .task = task, .argument = argument, .index = i};
        assert_int_equal(pthread_create(&runners[i].thread, NULL, run_with_the_others, &runners[i]),
                         0);
    }
    for (size_t i = 0; i < count; i++) pthread_join(runners[i].thread, NULL);
    pthread_barrier_destroy(&start);
    loops++;
}

#define EXECUTOR(count, loop)                                                                      \
    { .struct_size = sizeof(lowgemm_executor), .threads = (count), .parallel_for = (loop) }
static const lowgemm_executor ALONE = EXECUTOR(0, NULL), CROWDED = EXECUTOR(CROWD, at_once);

/* ---- A call of each kind, which writes `out` ---- */

static struct {
    lowgemm_input x;
    lowgemm_product products[4];
    lowgemm_output ys[4];
    size_t count;
    lowgemm_experts experts;
    int32_t *ids;
    Scene scene;
    lowgemm_matrix matrix;
    void *out;
    size_t bytes;
} work;

typedef lowgemm_status Operation(const lowgemm_executor *executor);

static lowgemm_status multiply(const lowgemm_executor *executor) {
    return lowgemm_matmul_on(work.products, work.count, &work.x, executor);
}

static lowgemm_status route(const lowgemm_executor *executor) {
    return lowgemm_route_on(&work.experts, &work.x, work.ys, executor);
}

static lowgemm_status attend(const lowgemm_executor *executor) {
    return lowgemm_attend_on(&work.scene.attention, executor);
}

static lowgemm_status pack(const lowgemm_executor *executor) {
    const lowgemm_source source = {.struct_size = sizeof source, .matrix = &work.matrix};
    lowgemm_weights *weights = NULL;
    const lowgemm_status status = lowgemm_pack_on(&source, executor, &weights);
    assert_true((status == LOWGEMM_OK) == (weights != NULL));
    if (weights) assert_ok(lowgemm_dequantize(keep(weights), work.out, work.bytes));
    return status;
}

/* They write side by side into one matrix. The second and the last share their prepared rows. */
static Operation *products(size_t rows, size_t n, lowgemm_compute compute) {
    static const char *const formats[] = {"nbits4-32-gidx", "Q4_K", "Q8_0", "Q6_K"};
    work.count = COUNT(formats);
    work.out = buffer(work.bytes = rows * n * work.count * sizeof(float));
    for (size_t i = 0; i < work.count; i++) {
        Case c = case_of(format_named(formats[i]), n - i, 256, FILL_RANDOM);
        c.compute = compute;
        if (!i) work.x = random_input(&c, rows);
        work.ys[i] = (lowgemm_output){.struct_size = sizeof *work.ys,
                                      .data = (float *)work.out + i * n,
                                      .stride = n * work.count,
                                      .bias = floats(c.n, (float)i)};
        work.products[i] = (lowgemm_product){c.weights, &work.ys[i]};
    }
    return multiply;
}

static Operation *experts(size_t rows, size_t count, size_t width) {
    const Case up = case_of(format_named("Q4_0"), count * 2 * width, width, FILL_RANDOM);
    const Case down = case_of(format_named("Q8_0"), count * width, width, FILL_RANDOM);
    float *mix = floats(rows * USED, 0);
    work.ids = buffer(rows * USED * sizeof *work.ids);
    for (size_t i = 0; i < rows * USED; i++) {
        work.ids[i] = (int32_t)random_below(&seeded, count + 1) - 1;
        mix[i] = (float)(1 + random_below(&seeded, 99)) / 7;
    }
    work.x = random_input(&up, rows);
    work.experts = (lowgemm_experts){.struct_size = sizeof work.experts,
                                     .count = count,
                                     .up.weights = up.weights,
                                     .down.weights = down.weights,
                                     .fusion = LOWGEMM_HALVES,
                                     .activation = LOWGEMM_SILU,
                                     .skip_negative = true,
                                     .used = USED,
                                     .ids = work.ids,
                                     .mix = mix};
    work.ys[0] = new_output(&(Case){.n = width}, rows);
    work.out = work.ys[0].data;
    work.bytes = rows * width * sizeof(float);
    return route;
}

static Operation *attention(Script script) {
    scene_make(&work.scene, &script, &seeded);
    work.out = work.scene.attention.out;
    work.bytes = work.scene.out_bytes;
    return attend;
}

static Operation *packing(size_t n, size_t k) {
    work.out = buffer(work.bytes = n * k * sizeof(float));
    work.matrix = (lowgemm_matrix){.struct_size = sizeof work.matrix,
                                   .n = n,
                                   .k = k,
                                   .data = random_input(&(Case){.k = k}, n).data,
                                   .data_bytes = work.bytes};
    return pack;
}

static const void *take_result(void) {
    const void *result = copy_of(work.out, work.bytes);
    memset(work.out, POISON, work.bytes);
    return result;
}

static const void *answer(Operation *operation) {
    assert_ok(operation(&ALONE));
    return take_result();
}

/* ---- The same bits ---- */

/* Returns how many loops 64 threads ran. */
static size_t assert_any_executor_agrees(Operation *operation) {
    lowgemm_executor executors[] = {EXECUTOR(5, in_order), EXECUTOR(7, in_reverse), CROWDED, ALONE};
    assert_ok(lowgemm_openmp(0, &executors[3]));
    executors[3].threads = 9;
    const void *expected = answer(operation);
    loops = 0;
    for (size_t i = 0; i < COUNT(executors); i++) {
        note("executor %zu", i);
        assert_ok(operation(&executors[i]));
        assert_same_bytes(take_result(), expected, work.bytes);
    }
    return loops;
}

TEST(products_have_the_same_bits_on_any_executor_and_few_rows_take_one_stage) {
    assert_int_equal(assert_any_executor_agrees(products(1, 1000, LOWGEMM_COMPUTE_INT8)), 1);
    assert_int_equal(assert_any_executor_agrees(products(8, 300, LOWGEMM_COMPUTE_FP32)), 1);
    assert_int_equal(assert_any_executor_agrees(products(200, 40, LOWGEMM_COMPUTE_INT16)), 2);
    assert_true(assert_any_executor_agrees(products(9000, 5, LOWGEMM_COMPUTE_INT8_ROW)) > 2);
}

TEST(experts_have_the_same_bits_on_any_executor) {
    assert_true(assert_any_executor_agrees(experts(3, 4, 256)) >= 2);
    assert_true(assert_any_executor_agrees(experts(1100, 9, 32)) >= 4); /* sorted in a stage */
    assert_true(assert_any_executor_agrees(experts(4200, 3, 32)) >= 9); /* and in two batches */
}

TEST(attention_has_the_same_bits_on_any_executor) {
    assert_int_equal(
        assert_any_executor_agrees(attention((Script){1, 2, 4, 1, 1100, 32, 32, .causal = true})),
        1);
    assert_int_equal(
        assert_any_executor_agrees(attention((Script){2, 1, 3, 70, 90, 16, 16, .causal = true})),
        1);
}

TEST(packing_has_the_same_bits_on_any_executor) {
    assert_int_equal(assert_any_executor_agrees(packing(333, 300)), 1);
}

/* ---- In a host's stages ---- */

static struct {
    lowgemm_status (*run)(void *scratch, size_t bytes, size_t stage, size_t thread);
    void *scratch;
    size_t bytes, stage, stages;
    _Atomic size_t failures;
} staged;

static void run_stage(void *argument, size_t thread) {
    (void)argument;
    staged.failures += staged.run(staged.scratch, staged.bytes, staged.stage, thread) != LOWGEMM_OK;
}

static size_t failures_in_stages(const lowgemm_executor *executor) {
    staged.failures = 0;
    for (staged.stage = 0; staged.stage < staged.stages; staged.stage++)
        executor->parallel_for(NULL, executor->threads, run_stage, NULL);
    return staged.failures;
}

static void prepare_products(size_t threads) {
    staged.run = lowgemm_products_run;
    assert_ok(lowgemm_products_bytes(work.products, work.count, &work.x, threads, &staged.bytes));
    staged.scratch = buffer(staged.bytes);
    assert_ok(lowgemm_products_prepare(work.products, work.count, &work.x, threads, staged.scratch,
                                       staged.bytes, &staged.stages));
}

static void prepare_experts(size_t threads) {
    staged.run = lowgemm_experts_run;
    assert_ok(lowgemm_experts_bytes(&work.experts, &work.x, threads, &staged.bytes));
    staged.scratch = buffer(staged.bytes);
    assert_ok(lowgemm_experts_prepare(&work.experts, &work.x, work.ys, threads, staged.scratch,
                                      staged.bytes, &staged.stages));
}

TIER_TEST(products_of_one_input_have_the_bits_of_each_alone) {
    for (size_t rows = 0; rows < 50; rows = 3 * rows + 1) {
        products(rows, 21, rows % 2 ? LOWGEMM_COMPUTE_INT8 : LOWGEMM_COMPUTE_INT8_ROW);
        for (size_t i = 0; i < work.count; i++)
            assert_ok(lowgemm_matmul(work.products[i].weights, &work.x, &work.ys[i], 1));
        const void *expected = take_result();
        assert_same_bytes(answer(multiply), expected, work.bytes);
        prepare_products(3);
        assert_true(rows > 8 || staged.stages == 1);
        assert_int_equal(failures_in_stages(&(lowgemm_executor)EXECUTOR(3, at_once)), 0);
        assert_same_bytes(work.out, expected, work.bytes);
    }
}

TEST(products_that_cannot_go_together_are_refused) {
    products(2, 8, LOWGEMM_COMPUTE_INT8);
    assert_invalid(lowgemm_matmul_on(work.products, 0, &work.x, &ALONE), "count");
    assert_refused(lowgemm_matmul_on(work.products, 9, &work.x, &ALONE), LOWGEMM_UNSUPPORTED,
                   "1 to 8");
    work.ys[1].data = (float *)work.out + 7;
    assert_invalid(multiply(&ALONE), "another product's output");
    work.products[2].weights = case_of(format_named("Q8_0"), 4, 32, FILL_RANDOM).weights;
    assert_invalid(multiply(&ALONE), "products[2].weights");
    assert_untouched(work.out, work.bytes);
    products(2, 8, LOWGEMM_COMPUTE_INT8);
    prepare_products(1);
    assert_invalid(lowgemm_experts_run(staged.scratch, staged.bytes, 0, 0),
                   "lowgemm_experts_prepare");
}

TEST(a_malformed_executor_is_refused) {
    products(2, 8, LOWGEMM_COMPUTE_INT8);
    assert_invalid(multiply(NULL), "executor");
    assert_invalid(multiply(&(lowgemm_executor){0}), "executor.struct_size");
    assert_invalid(multiply(&(lowgemm_executor)EXECUTOR(2, NULL)), "parallel_for");
    assert_invalid(multiply(&(lowgemm_executor)EXECUTOR(1025, in_order)), "threads");
    assert_untouched(work.out, work.bytes);
}

TEST(a_start_reads_the_choices_unless_stages_may_sort_them) {
    const void *expected = answer(experts(2100, 5, 32));
    const size_t bytes = work.x.rows * USED * sizeof *work.ids;
    const int32_t *ids = copy_of(work.ids, bytes);
    prepare_experts(CROWD);
    memset(work.ids, 0x7f, bytes);
    assert_int_equal(failures_in_stages(&CROWDED), 0);
    assert_same_bytes(take_result(), expected, work.bytes);

    work.experts.sorts_in_stages = true;
    prepare_experts(CROWD);
    assert_true(failures_in_stages(&CROWDED) >= (staged.stages - 1) * CROWD);
    assert_invalid(lowgemm_experts_run(staged.scratch, staged.bytes, 1, 0), "experts.ids[0][0]");
    assert_untouched(work.out, work.bytes);
    for (int pinned = 0; pinned < 2; pinned++) {
        work.experts.pinned = pinned;
        prepare_experts(CROWD);
        memcpy(work.ids, ids, bytes);
        assert_int_equal(failures_in_stages(&CROWDED), 0);
        assert_same_bytes(take_result(), expected, work.bytes);
    }
}

TEST(the_first_fault_is_told_whichever_thread_finds_it) {
    experts(9000, 3, 32);
    work.ids[8999 * USED] = work.ids[5000 * USED + 2] = 3;
    assert_invalid(route(&CROWDED), "experts.ids[5000][2]");
    assert_untouched(work.out, work.bytes);
    packing(2048, 2048);
    float *values = copy_of(work.matrix.data, work.bytes);
    values[2047 * 2048] = values[1000 * 2048 + 5] = NAN;
    work.matrix.data = values;
    assert_invalid(pack(&CROWDED), "data[1000][5]");
}

/* ---- Stopping. AddressSanitizer looks for leaks, as does test_failure.c. ---- */

static struct {
    pthread_t caller;
    size_t count, stop_at;
} polls;

static bool count_poll(void *context) {
    assert_true(context == &polls && pthread_equal(pthread_self(), polls.caller));
    return ++polls.count == polls.stop_at;
}

static lowgemm_status run_until(Operation *operation, lowgemm_executor executor, size_t stop_at) {
    polls.caller = pthread_self();
    polls.count = 0;
    polls.stop_at = stop_at;
    executor.should_stop = count_poll;
    executor.context = &polls;
    return operation(&executor);
}

static void assert_it_stops(Operation *operation) {
    const void *expected = answer(operation);
    assert_ok(run_until(operation, ALONE, 0));
    assert_same_bytes(take_result(), expected, work.bytes);
    assert_refused(run_until(operation, ALONE, 2), LOWGEMM_STOPPED, "should_stop");
    assert_int_equal(polls.count, 2);
    assert_true(!same_bytes(take_result(), expected, work.bytes));
    assert_refused(run_until(operation, CROWDED, 1), LOWGEMM_STOPPED, "should_stop");
    assert_untouched(work.out, work.bytes);
}

TEST(a_long_call_can_be_stopped_and_otherwise_keeps_its_bits) {
    assert_it_stops(products(32, 8200, LOWGEMM_COMPUTE_INT8));
    assert_it_stops(experts(350, 2, 256));
    assert_it_stops(attention((Script){1, 1, 4, 400, 700, 32, 32, .causal = true}));
    assert_it_stops(packing(1100, 1024));
}

/* ---- The stack ---- */

enum { STACK_BYTES = 256 * KIB, MOST_DEPTH = 56 * KIB };
static uint8_t *stack;
static size_t deepest;

/* The stack is poison but for what has been used. */
static void *measure_depth(void *argument) {
    const Runner *runner = argument;
    const uint8_t *top = __builtin_frame_address(0);
    runner->task(runner->argument, runner->index);
    size_t unused = 0;
    while (is_poison(stack + unused, 64)) unused += 64;
    if ((size_t)(top - stack) - unused > deepest) deepest = (size_t)(top - stack) - unused;
    return NULL;
}

static void on_watched_stack(void *context, size_t count, lowgemm_task *task, void *argument) {
    (void)context;
    for (Runner runner = {.task = task, .argument = argument}; runner.index < count;
         runner.index++) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        assert_int_equal(pthread_attr_setstack(&attributes, stack, STACK_BYTES), 0);
        assert_int_equal(pthread_create(&runner.thread, &attributes, measure_depth, &runner), 0);
        pthread_join(runner.thread, NULL);
        pthread_attr_destroy(&attributes);
    }
    expect(deepest <= MOST_DEPTH, "a stage used %zu bytes of stack", deepest);
}

static void check_depth(const Case *c) {
    static const lowgemm_executor watched = EXECUTOR(1, on_watched_stack);
    for (size_t rows = 1; rows <= 25; rows += 12) {
        work.x = random_input(c, rows);
        work.ys[0] = new_output(c, rows);
        work.products[0] = (lowgemm_product){c->weights, work.ys};
        work.count = 1;
        prepare_products(1);
        assert_int_equal(failures_in_stages(&watched), 0);
        work.experts = (lowgemm_experts){.struct_size = sizeof work.experts,
                                         .count = 1,
                                         .up.weights = c->weights,
                                         .ids = memset(buffer(rows * 4), 0, rows * 4),
                                         .mix = rows == 13 ? NULL : floats(rows, 1)};
        prepare_experts(1);
        assert_int_equal(failures_in_stages(&watched), 0);
    }
}

TIER_TEST(a_stage_leaves_8_kib_of_its_stack_to_the_host) {
    if (SANITIZED) skip_because("sanitizers enlarge the frames");
    static const lowgemm_executor watched = EXECUTOR(2, on_watched_stack);
    stack = buffer(STACK_BYTES);
    deepest = 0;
    for_each_case(17, 256, FILL_RANDOM, check_depth);
    assert_ok(experts(40, 2, 64)(&watched));
    assert_ok(attention((Script){1, 2, 4, 30, 600, 32, 32, .causal = true})(&watched));
    assert_ok(packing(64, 512)(&watched));
    assert_true(deepest > 16 * KIB);
    printf("The deepest stage used %zu bytes\n", deepest);
}
